#include "lexicon.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* StarEncoder's, which SyzTokenizer keeps. */
static const char *const special_tokens[LEXICON_SPECIAL_COUNT] = {
    "<|endoftext|>",   "<fim_prefix>",   "<fim_middle>",   "<fim_suffix>",     "<fim_pad>",
    "<filename>",      "<gh_stars>",     "<issue_start>",  "<issue_comment>",  "<issue_closed>",
    "<jupyter_start>", "<jupyter_text>", "<jupyter_code>", "<jupyter_output>", "<empty_output>",
    "<commit_before>", "<commit_msg>",   "<commit_after>", "<reponame>",
};

static bool add_token(struct lexicon *lexicon, const char *spelling, size_t size, struct error *err)
{
    uint32_t next = lexicon_count(lexicon), id;

    lexicon->sizes[next] = size;
    return strings_add(&lexicon->spellings, spelling, strlen(spelling), &id, err) &&
           (id == next || error_set(err, ERROR_INVALID, "there is already a token '%s'", spelling));
}

/* In the order of their letters, as in Hugging Face, since ids break ties. */
static bool add_bytes(struct lexicon *lexicon, struct error *err)
{
    struct buffer spelling = {0};
    unsigned char byte;
    bool ok = true;

    for (uint32_t letter = 0; ok && letter <= ALPHABET_LAST_LETTER; letter++) {
        if (!alphabet_byte_of(letter, &byte))
            continue;
        buffer_truncate(&spelling, 0);
        alphabet_spell(&spelling, (const char *)&byte, 1);
        ok = buffer_check(&spelling, err) && add_token(lexicon, spelling.data, 1, err);
    }
    buffer_release(&spelling);
    return ok;
}

bool lexicon_init(struct lexicon *lexicon, size_t capacity, struct error *err)
{
    lexicon->capacity = capacity;
    lexicon->sizes = memory_new(capacity, sizeof *lexicon->sizes, err);
    lexicon->parts = memory_new(capacity, sizeof *lexicon->parts, err);

    bool ok = lexicon->sizes && lexicon->parts;
    for (size_t i = 0; ok && i < LEXICON_SPECIAL_COUNT; i++)
        ok = add_token(lexicon, special_tokens[i], 0, err);
    return ok && add_bytes(lexicon, err);
}

void lexicon_release(struct lexicon *lexicon)
{
    strings_release(&lexicon->spellings);
    free(lexicon->sizes);
    free(lexicon->parts);
}

static bool is_ordinary(const struct lexicon *lexicon, uint32_t id)
{
    return id >= LEXICON_SPECIAL_COUNT && id < lexicon_count(lexicon);
}

bool lexicon_merge(struct lexicon *lexicon, struct pair pair, struct error *err)
{
    char spelling[2 * LEXICON_LONGEST_TOKEN + 1]; /* a letter takes up to two bytes of UTF-8 */

    if (lexicon_is_full(lexicon))
        return error_set(err, ERROR_INVALID, "the vocabulary is full");
    if (!is_ordinary(lexicon, pair.left) || !is_ordinary(lexicon, pair.right) ||
        !lexicon_fits(lexicon, pair))
        return error_set(err, ERROR_INVALID, "tokens %u and %u cannot merge", pair.left,
                         pair.right);
    snprintf(spelling, sizeof spelling, "%s%s", lexicon_spelling(lexicon, pair.left),
             lexicon_spelling(lexicon, pair.right));
    lexicon->parts[lexicon_count(lexicon)] = pair;
    return add_token(lexicon, spelling, lexicon->sizes[pair.left] + lexicon->sizes[pair.right],
                     err);
}

static const char calls_pattern[] = "(?<![0-9A-Za-z_])r[0-9]+(?![0-9A-Za-z_])" /* a result */
                                    "| = "
                                    "|(?<![^\\n ])[A-Za-z_][0-9A-Za-z_$]*\\(" /* a call's name */
                                    "|(?:, )?&\\(0x[0-9a-f]+\\)"              /* an address */
                                    "|[0-9A-Za-z+/]{64}"; /* a piece of a blob */

/* The bounds keep the search linear in any text. */
static const char arguments_pattern[] =
    "\\$[0-9A-Za-z_]+"
    "|[(, &{\\[]{0,16}(?:'[^']{0,128}'|\"[^\"]{0,128}\"|@?[0-9A-Za-z_]+)[)}\\]]*";

static json_t *byte_level_json(bool use_regex)
{
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", true, "use_regex", use_regex);
}

static json_t *first_split_json(enum bpe_split split)
{
    if (split == BPE_SPLIT_DIGITS)
        return json_pack("{s:s, s:b}", "type", "Digits", "individual_digits", true);
    return json_pack("{s:s, s:{s:s}, s:s, s:b}", "type", "Split", "pattern", "Regex",
                     split == BPE_SPLIT_CALLS ? calls_pattern : arguments_pattern, "behavior",
                     "Isolated", "invert", false);
}

static json_t *pre_tokenizer_json(enum bpe_split split)
{
    return json_pack("{s:s, s:[o, o]}", "type", "Sequence", "pretokenizers",
                     first_split_json(split), byte_level_json(split == BPE_SPLIT_DIGITS));
}

static json_t *special_token_json(size_t id, const char *content)
{
    return json_pack("{s:I, s:s, s:b, s:b, s:b, s:b, s:b}", "id", (json_int_t)id, "content",
                     content, "single_word", false, "lstrip", false, "rstrip", false, "normalized",
                     false, "special", true);
}

static json_t *added_tokens_json(const struct lexicon *lexicon)
{
    json_t *tokens = json_array();

    for (size_t id = 0; id < LEXICON_SPECIAL_COUNT; id++)
        json_append(&tokens, special_token_json(id, lexicon_spelling(lexicon, id)));
    json_append(&tokens, special_token_json(lexicon_count(lexicon), "<mask>"));
    return tokens;
}

static json_t *ids_by_spelling(const struct lexicon *lexicon)
{
    json_t *ids = json_object();

    for (uint32_t id = 0; id < lexicon_count(lexicon); id++) {
        if (json_object_set_new(ids, lexicon_spelling(lexicon, id), json_integer(id)) != 0) {
            json_decref(ids);
            return NULL;
        }
    }
    return ids;
}

/* Hugging Face skips a merge that is written as one string and starts like a file's header. */
static bool has_header_lookalike(const struct lexicon *lexicon)
{
    for (size_t id = LEXICON_FIRST_MERGED; id < lexicon_count(lexicon); id++) {
        if (strncmp(lexicon_spelling(lexicon, id), "#version", strlen("#version")) == 0)
            return true;
    }
    return false;
}

/* Strings are shorter than lists, and `tokenizers` before 0.20 reads nothing else. */
static json_t *merges_json(const struct lexicon *lexicon)
{
    bool as_lists = has_header_lookalike(lexicon);
    json_t *all = json_array();

    for (size_t id = LEXICON_FIRST_MERGED; id < lexicon_count(lexicon); id++) {
        const char *left = lexicon_spelling(lexicon, lexicon->parts[id].left);
        const char *right = lexicon_spelling(lexicon, lexicon->parts[id].right);

        json_append(&all, as_lists ? json_pack("[s, s]", left, right)
                                   : json_pack("s++", left, " ", right));
    }
    return all;
}

static json_t *model_json(const struct lexicon *lexicon, const char *form)
{
    return json_pack("{s:s, s:s*, s:o, s:o}", "type", "BPE", BPE_FORM_KEY, form, "vocab",
                     ids_by_spelling(lexicon), "merges", merges_json(lexicon));
}

bool lexicon_write(struct buffer *out, const struct lexicon *lexicon,
                   const struct bpe_trainer_settings *settings, struct error *err)
{
    json_write(out, json_pack("{s:s, s:n, s:n, s:o, s:n, s:o, s:n, s:o, s:o}", "version", "1.0",
                              "truncation", "padding", "added_tokens", added_tokens_json(lexicon),
                              "normalizer", "pre_tokenizer", pre_tokenizer_json(settings->split),
                              "post_processor", "decoder", byte_level_json(true), "model",
                              model_json(lexicon, settings->form)));
    buffer_puts(out, "\n");
    return buffer_check(out, err);
}
