#include "recipe.h"

#include "syzencoder/base/json.h"

#include <string.h>

static const char calls_pattern[] = "(?<![0-9A-Za-z_])r[0-9]+(?![0-9A-Za-z_])" /* a result */
                                    "| = "
                                    "|(?<![^\\n ])[A-Za-z_][0-9A-Za-z_$]*\\(" /* a call's name */
                                    "|(?:, )?&\\(0x[0-9a-f]+\\)"              /* an address */
                                    "|[0-9A-Za-z+/]{64}"; /* a piece of a blob */

static json_t *byte_level(bool use_regex)
{
    return json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space", false,
                     "trim_offsets", true, "use_regex", use_regex);
}

static json_t *first_split(enum trainer_split split)
{
    if (split == TRAINER_SPLIT_DIGITS)
        return json_pack("{s:s, s:b}", "type", "Digits", "individual_digits", true);
    return json_pack("{s:s, s:{s:s}, s:s, s:b}", "type", "Split", "pattern", "Regex", calls_pattern,
                     "behavior", "Isolated", "invert", false);
}

static json_t *pre_tokenizer(enum trainer_split split)
{
    return json_pack("{s:s, s:[o, o]}", "type", "Sequence", "pretokenizers", first_split(split),
                     byte_level(split == TRAINER_SPLIT_DIGITS));
}

static json_t *special_token(size_t id, const char *content)
{
    return json_pack("{s:I, s:s, s:b, s:b, s:b, s:b, s:b}", "id", (json_int_t)id, "content",
                     content, "single_word", false, "lstrip", false, "rstrip", false, "normalized",
                     false, "special", true);
}

static json_t *added_tokens(const struct lexicon *lexicon)
{
    json_t *tokens = json_array();

    for (size_t id = 0; id < LEXICON_SPECIAL_COUNT; id++)
        json_append(&tokens, special_token(id, lexicon_spelling(lexicon, id)));
    json_append(&tokens, special_token(lexicon_count(lexicon), "<mask>"));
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
static json_t *merges(const struct lexicon *lexicon)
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

static json_t *model(const struct lexicon *lexicon)
{
    return json_pack("{s:s, s:o, s:o}", "type", "BPE", "vocab", ids_by_spelling(lexicon), "merges",
                     merges(lexicon));
}

bool recipe_write(struct buffer *out, const struct lexicon *lexicon, enum trainer_split split,
                  struct error *err)
{
    json_write(out, json_pack("{s:s, s:n, s:n, s:o, s:n, s:o, s:n, s:o, s:o}", "version", "1.0",
                              "truncation", "padding", "added_tokens", added_tokens(lexicon),
                              "normalizer", "pre_tokenizer", pre_tokenizer(split), "post_processor",
                              "decoder", byte_level(true), "model", model(lexicon)));
    buffer_puts(out, "\n");
    return buffer_check(out, err);
}
