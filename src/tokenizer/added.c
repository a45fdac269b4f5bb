/* Added tokens are cut out before the text is split into words. */
#include "fields.h"
#include "splitter.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>
#include <string.h>

#define MAX_CHARACTER_SIZE 4

struct added_token {
    const char *content; /* in the JSON */
    size_t size;
    uint32_t id;
    bool single_word; /* does not count next to a word character */
    bool lstrip;      /* takes the blanks before it out of the text */
    bool rstrip;      /* and after it */
};

struct token_set {
    struct added_token *tokens; /* sorted by content */
    size_t count;
    size_t longest;
    bool starts[256];
};

/* Even with no normaliser, "normalized" tokens are sought only in what the others leave. */
struct added_tokens {
    struct token_set verbatim;
    struct token_set normalized;
    pcre2_code *word_character; /* NULL unless a token is single_word */
};

/* The first in `range` whose byte at `depth` is at least `byte`. All share the bytes before. */
static size_t lower_bound(const struct token_set *set, struct span range, size_t depth, int byte)
{
    while (range.start < range.end) {
        size_t middle = range.start + span_length(range) / 2;

        if ((unsigned char)set->tokens[middle].content[depth] < byte)
            range.start = middle + 1;
        else
            range.end = middle;
    }
    return range.start;
}

static const struct added_token *longest_at(const struct token_set *set, struct segment text,
                                            size_t at)
{
    const unsigned char *bytes = (const unsigned char *)text.bytes + at;
    const struct added_token *found = NULL;
    struct span range = {0, set->count};

    if (!set->starts[bytes[0]])
        return NULL;
    for (size_t depth = 0; at + depth < text.size && bytes[depth] != '\0'; depth++) {
        range.start = lower_bound(set, range, depth, bytes[depth]);
        range.end = lower_bound(set, range, depth, bytes[depth] + 1);
        if (range.start == range.end)
            break;
        if (set->tokens[range.start].size == depth + 1)
            found = &set->tokens[range.start];
    }
    return found;
}

/* Each gives the character's bytes, or none at the edge of the text or of invalid UTF-8. */
static struct span character_after(struct segment text, size_t at, uint32_t *code_point)
{
    *code_point = UTF8_INVALID;

    size_t size = at < text.size ? utf8_decode(text.bytes + at, text.size - at, code_point) : 0;
    return (struct span){at, *code_point == UTF8_INVALID ? at : at + size};
}

static struct span character_before(struct segment text, size_t at, uint32_t *code_point)
{
    if (at > 0) {
        struct span character = character_after(text, segment_align(text, at - 1), code_point);

        if (character.end == at)
            return character;
    }
    *code_point = UTF8_INVALID;
    return (struct span){at, at};
}

/* Unicode's White_Space. */
static bool is_blank(uint32_t c)
{
    return (c >= '\t' && c <= '\r') || c == ' ' || c == 0x85 || c == 0xa0 || c == 0x1680 ||
           (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 || c == 0x202f ||
           c == 0x205f || c == 0x3000;
}

static size_t skip_blanks(struct segment text, size_t at)
{
    for (uint32_t code_point;;) {
        struct span character = character_after(text, at, &code_point);

        if (!is_blank(code_point))
            return at;
        at = character.end;
    }
}

static struct span trim_blanks(struct segment text, struct span span)
{
    for (uint32_t code_point; span.end > span.start;) {
        struct span character = character_before(text, span.end, &code_point);

        if (!is_blank(code_point))
            break;
        span.end = character.start;
    }
    return span;
}

static enum pattern_result find_adjoining_word(struct splitter *splitter, struct segment text,
                                               struct span match)
{
    uint32_t ignored;
    struct span sides[] = {character_before(text, match.start, &ignored),
                           character_after(text, match.end, &ignored)};
    enum pattern_result result = PATTERN_ABSENT;

    for (size_t i = 0; i < COUNT_OF(sides) && result == PATTERN_ABSENT; i++)
        result = pattern_find(splitter->added->word_character, &splitter->match_data,
                              segment_slice(text, sides[i], false), 0, &match, splitter->err);
    return result;
}

/*
 * A token that starts before this offset is wholly visible, with its neighbours and the whitespace
 * that it strips.
 */
static size_t find_horizon(const struct token_set *set, struct segment text)
{
    size_t margin = set->longest + MAX_CHARACTER_SIZE;

    if (!text.open)
        return text.size;
    if (text.size <= margin)
        return 0;
    return trim_blanks(text, (struct span){0, segment_align(text, text.size - margin)}).end;
}

typedef bool gap_function(struct splitter *splitter, struct segment gap);

static bool cut_out(struct splitter *splitter, const struct token_set *set, struct segment text,
                    gap_function *take_gap)
{
    if (set->count == 0)
        return take_gap(splitter, text);

    size_t horizon = find_horizon(set, text), taken = 0;
    for (size_t at = 0; at < horizon; at++) {
        const struct added_token *token = longest_at(set, text, at);

        if (!token)
            continue;

        struct span match = {at, at + token->size}, gap = {min_size(taken, at), at};
        enum pattern_result word =
            token->single_word ? find_adjoining_word(splitter, text, match) : PATTERN_ABSENT;
        at = match.end - 1;
        if (word == PATTERN_FAILED)
            return false;
        if (word == PATTERN_FOUND)
            continue;
        if (token->lstrip)
            gap = trim_blanks(text, gap);
        if (!take_gap(splitter, segment_slice(text, gap, false)) ||
            !splitter->take_token(splitter->context, token->id, segment_locate(text, match),
                                  splitter->err))
            return false;
        taken = token->rstrip ? skip_blanks(text, max_size(taken, match.end)) : match.end;
    }
    return taken >= horizon ||
           take_gap(splitter, segment_slice(text, (struct span){taken, horizon}, text.open));
}

static bool cut_out_normalized(struct splitter *splitter, struct segment text)
{
    return cut_out(splitter, &splitter->added->normalized, text, splitter_cut_words);
}

bool splitter_run(struct splitter *splitter, struct segment text)
{
    return cut_out(splitter, &splitter->added->verbatim, text, cut_out_normalized);
}

/* Like Hugging Face, we number new tokens on from the model's, whatever ids the file states. */
static bool enrol(struct vocabulary *vocabulary, const char *content, bool special, uint32_t *id,
                  struct error *err)
{
    *id = vocabulary_find(vocabulary, content, strlen(content));
    if (*id == NO_TOKEN) {
        *id = vocabulary->spellings.index.count;
        if (!vocabulary_add(vocabulary, content, *id, err))
            return false;
    }

    struct piece *piece = &vocabulary->pieces[*id];
    if (piece->added)
        return error_set(err, ERROR_INVALID, "'%.64s' is listed twice", content);
    piece->added = true;
    piece->special = special;
    return true;
}

static bool parse_token(struct added_tokens *tokens, json_t *json, struct vocabulary *vocabulary,
                        struct error *err)
{
    const char *content;
    int single_word, lstrip, rstrip, normalized, special;

    if (!fields_unpack(json, err, "{s:s, s:b, s:b, s:b, s:b, s:b}", "content", &content,
                       "single_word", &single_word, "lstrip", &lstrip, "rstrip", &rstrip,
                       "normalized", &normalized, "special", &special))
        return false;
    if (*content == '\0')
        return true;
    if (single_word && !tokens->word_character) {
        /* Here Hugging Face uses Rust's \w, which has the zero-width joiners. */
        tokens->word_character = pattern_new("[\\w\\u200c\\u200d]", false, err);
        if (!tokens->word_character)
            return false;
    }

    struct token_set *set = normalized ? &tokens->normalized : &tokens->verbatim;
    struct added_token *token = &set->tokens[set->count++];
    *token = (struct added_token){content, strlen(content), 0, single_word, lstrip, rstrip};
    set->longest = max_size(set->longest, token->size);
    set->starts[(unsigned char)content[0]] = true;
    return enrol(vocabulary, content, special, &token->id, err);
}

static int compare_contents(const void *a, const void *b)
{
    return strcmp(((const struct added_token *)a)->content,
                  ((const struct added_token *)b)->content);
}

static bool parse_tokens(struct added_tokens *tokens, json_t *json, struct vocabulary *vocabulary,
                         struct error *err)
{
    struct token_set *sets[] = {&tokens->verbatim, &tokens->normalized};

    if (!fields_is_unset(json) && !json_is_array(json))
        return error_set(err, ERROR_INVALID, "it must be a list");
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        sets[i]->tokens = memory_new(json_array_size(json), sizeof *sets[i]->tokens, err);
        if (!sets[i]->tokens)
            return false;
    }
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!parse_token(tokens, json_array_get(json, i), vocabulary, err))
            return error_prefix(err, "entry %zu", i);
    }
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        qsort(sets[i]->tokens, sets[i]->count, sizeof *sets[i]->tokens, compare_contents);
    return true;
}

struct added_tokens *added_tokens_new(json_t *json, struct vocabulary *vocabulary,
                                      struct error *err)
{
    struct added_tokens *tokens = memory_new(1, sizeof *tokens, err);

    if (tokens && parse_tokens(tokens, json, vocabulary, err))
        return tokens;
    added_tokens_free(tokens);
    return NULL;
}

void added_tokens_free(struct added_tokens *tokens)
{
    if (!tokens)
        return;
    free(tokens->verbatim.tokens);
    free(tokens->normalized.tokens);
    pcre2_code_free(tokens->word_character);
    free(tokens);
}
