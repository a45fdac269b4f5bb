#include "bpe.h"

#include "alphabet.h"
#include "fields.h"
#include "hash.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

static bool check_supported(json_t *json, struct error *err)
{
    static const char *const unsupported[] = {"dropout", "continuing_subword_prefix",
                                              "end_of_word_suffix", "byte_fallback"};

    /* Old files name no type. */
    if (json_object_get(json, "type") && !fields_has_type(json, "BPE"))
        return fields_refuse_type(json, err);
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        if (!fields_is_unset(json_object_get(json, unsupported[i])))
            return error_set(err, ERROR_INVALID, "%s is not supported", unsupported[i]);
    }
    return true;
}

static bool parse_vocabulary(struct vocabulary *vocabulary, json_t *json, size_t spare,
                             struct error *err)
{
    const char *spelling;
    json_t *id;

    if (json_object_size(json) == 0)
        return error_set(err, ERROR_INVALID, "vocab must map at least one token to its id");
    if (!vocabulary_reserve(vocabulary, json_object_size(json) + spare, err))
        return false;
    json_object_foreach (json, spelling, id) {
        struct piece *piece = vocabulary_add(
            vocabulary, spelling, json_is_integer(id) ? json_integer_value(id) : -1, err);

        if (!piece)
            return false;
        piece->in_model = true;
    }
    return true;
}

static bool find_token(const struct bpe *bpe, const char *spelling, size_t size, uint32_t *id,
                       struct error *err)
{
    *id = vocabulary_find(bpe->vocabulary, spelling, size);
    return *id != NO_TOKEN || error_set(err, ERROR_INVALID, "'%.*s' is not in the vocabulary",
                                        (int)min_size(size, 64), spelling);
}

/* `unknown` is the unk_token or NULL. It has to be in the vocabulary only if some byte needs it. */
static bool find_bytes(struct bpe *bpe, const char *unknown, struct buffer *scratch,
                       struct error *err)
{
    bpe->unknown_id = NO_TOKEN;
    for (size_t byte = 0; byte < COUNT_OF(bpe->byte_ids); byte++) {
        buffer_truncate(scratch, 0);
        alphabet_spell(scratch, &(char){(char)byte}, 1);
        if (!buffer_check(scratch, err))
            return false;
        bpe->byte_ids[byte] = vocabulary_find(bpe->vocabulary, scratch->data, scratch->size);
        if (unknown && bpe_drops(bpe, byte) &&
            !find_token(bpe, unknown, strlen(unknown), &bpe->unknown_id, err))
            return error_prefix(err, "unk_token");
    }
    return true;
}

/* Puts both tokens of "a b" or ["a", "b"] in `joined`, and the size of the first in `middle`. */
static bool join_pair(const json_t *json, struct buffer *joined, size_t *middle, struct error *err)
{
    const char *line = json_string_value(json);
    const char *space = line ? strchr(line, ' ') : NULL;
    const char *left = json_string_value(json_array_get(json, 0));
    const char *right = json_string_value(json_array_get(json, 1));

    if (space && !strchr(space + 1, ' ')) {
        left = line;
        right = space + 1;
        *middle = space - line;
    } else if (left && right && json_array_size(json) == 2) {
        *middle = strlen(left);
    } else {
        return error_set(err, ERROR_INVALID, "it is not two tokens");
    }
    buffer_truncate(joined, 0);
    buffer_append(joined, left, *middle);
    buffer_puts(joined, right);
    return buffer_check(joined, err);
}

static bool parse_merge(struct bpe *bpe, const json_t *json, uint32_t rank, struct buffer *joined,
                        struct error *err)
{
    struct merge merge = {.rank = rank};
    size_t middle = 0;

    if (!join_pair(json, joined, &middle, err) ||
        !find_token(bpe, joined->data, middle, &merge.left, err) ||
        !find_token(bpe, joined->data + middle, joined->size - middle, &merge.right, err) ||
        !find_token(bpe, joined->data, joined->size, &merge.merged, err))
        return false;
    /* A pair that is listed twice keeps its later rank, as in Hugging Face. */
    *bpe_find_merge(bpe, merge.left, merge.right) = merge;
    return true;
}

/* The first line of a merges.txt, which some converters keep. */
static bool is_version_line(const json_t *json)
{
    return json_is_string(json) && strncmp(json_string_value(json), "#version", 8) == 0;
}

static bool parse_merges(struct bpe *bpe, const json_t *json, struct buffer *scratch,
                         struct error *err)
{
    size_t slots = slots_for(json_array_size(json));

    if (!json_is_array(json))
        return error_set(err, ERROR_INVALID, "merges must be a list");
    bpe->merges = memory_new(slots, sizeof *bpe->merges, err);
    if (!bpe->merges)
        return false;
    bpe->merge_mask = slots - 1;
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *merge = json_array_get(json, i);

        if (!is_version_line(merge) && !parse_merge(bpe, merge, i + 1, scratch, err))
            return error_prefix(err, "merges[%zu]", i);
    }
    return true;
}

bool bpe_parse(struct bpe *bpe, struct vocabulary *vocabulary, json_t *json, size_t spare,
               struct error *err)
{
    const char *unknown = json_string_value(json_object_get(json, "unk_token"));
    struct buffer scratch = {0};

    bpe->vocabulary = vocabulary;
    bpe->fuse_unknown = json_is_true(json_object_get(json, "fuse_unk"));
    bpe->ignore_merges = json_is_true(json_object_get(json, "ignore_merges"));

    bool ok = check_supported(json, err) &&
              parse_vocabulary(vocabulary, json_object_get(json, "vocab"), spare, err) &&
              find_bytes(bpe, unknown, &scratch, err) &&
              parse_merges(bpe, json_object_get(json, "merges"), &scratch, err);
    buffer_release(&scratch);
    return ok;
}

void bpe_release(struct bpe *bpe)
{
    free(bpe->merges);
    *bpe = (struct bpe){0};
}
