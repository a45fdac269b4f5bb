#include "lexicon.h"

#include "alphabet.h"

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
    uint32_t id = lexicon_count(lexicon);

    if (vocabulary_find(&lexicon->vocabulary, spelling, strlen(spelling)) != NO_TOKEN)
        return error_set(err, ERROR_INVALID, "there is already a token '%s'", spelling);
    lexicon->sizes[id] = size;
    return vocabulary_add(&lexicon->vocabulary, spelling, id, err) != NULL;
}

static bool add_byte(struct lexicon *lexicon, unsigned char byte, struct error *err)
{
    struct buffer spelling = {0};

    alphabet_spell(&spelling, (const char *)&byte, 1);

    bool ok = buffer_check(&spelling, err) && add_token(lexicon, spelling.data, 1, err);
    buffer_release(&spelling);
    return ok;
}

bool lexicon_init(struct lexicon *lexicon, size_t capacity, struct error *err)
{
    lexicon->capacity = capacity;
    lexicon->sizes = memory_new(capacity, sizeof *lexicon->sizes, err);
    lexicon->parts = memory_new(capacity, sizeof *lexicon->parts, err);

    bool ok =
        lexicon->sizes && lexicon->parts && vocabulary_reserve(&lexicon->vocabulary, capacity, err);
    for (size_t i = 0; ok && i < LEXICON_SPECIAL_COUNT; i++)
        ok = add_token(lexicon, special_tokens[i], 0, err);
    /* In Hugging Face's order, since ids break ties. */
    for (uint32_t letter = 0; ok && letter <= ALPHABET_LAST_LETTER; letter++) {
        unsigned char byte;

        ok = !alphabet_byte_of(letter, &byte) || add_byte(lexicon, byte, err);
    }
    return ok;
}

void lexicon_release(struct lexicon *lexicon)
{
    vocabulary_release(&lexicon->vocabulary);
    free(lexicon->sizes);
    free(lexicon->parts);
    *lexicon = (struct lexicon){0};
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
