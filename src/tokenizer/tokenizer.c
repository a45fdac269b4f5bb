#include "stages.h"

#include "alphabet.h"
#include "fields.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#define MAX_FILE_SIZE (64 * MIB)

static bool refuse_member(void *context, json_t *json, struct error *err)
{
    (void)context;
    return fields_refuse_type(json, err);
}

/* "padding" and "truncation" are left unread: the caller decides both. */
static bool parse_stages(struct tokenizer *tokenizer, json_t *json, struct error *err)
{
    struct vocabulary *vocabulary = &tokenizer->vocabulary;
    json_t *added = json_object_get(json, "added_tokens");

    if (!bpe_parse(&tokenizer->bpe, vocabulary, json_object_get(json, "model"),
                   json_array_size(added), err))
        return error_prefix(err, "model");
    if (!fields_flatten(json_object_get(json, "normalizer"), "normalizers", refuse_member, NULL,
                        err))
        return error_prefix(err, "normalizer");
    tokenizer->added = added_tokens_new(added, vocabulary, err);
    if (!tokenizer->added)
        return error_prefix(err, "added_tokens");
    tokenizer->pretokenizer = pretokenizer_new(json_object_get(json, "pre_tokenizer"), err);
    if (!tokenizer->pretokenizer)
        return error_prefix(err, "pre_tokenizer");
    return frame_parse(&tokenizer->frame, json_object_get(json, "post_processor"), vocabulary,
                       err) ||
           error_prefix(err, "post_processor");
}

static json_t *parse_json(const char *text, size_t size, struct error *err)
{
    if (size > MAX_FILE_SIZE) {
        error_set(err, ERROR_TOO_LARGE, "a tokenizer may have at most %zu bytes", MAX_FILE_SIZE);
        return NULL;
    }
    return json_parse(text, size, &(struct json_limits){32, SIZE_MAX}, 0, err);
}

struct tokenizer *tokenizer_parse(const char *json, size_t size, struct error *err)
{
    json_t *root = parse_json(json, size, err);
    struct tokenizer *tokenizer = root ? memory_new(1, sizeof *tokenizer, err) : NULL;
    bool ok = tokenizer && parse_stages(tokenizer, root, err);

    json_decref(root);
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

struct tokenizer *tokenizer_load(const char *path, struct error *err)
{
    struct buffer json = {0};
    struct tokenizer *tokenizer = NULL;

    if (file_read(path, MAX_FILE_SIZE, &json, err)) {
        tokenizer = tokenizer_parse(json.data, json.size, err);
        if (!tokenizer)
            error_prefix(err, "%s", path);
    }
    buffer_release(&json);
#ifdef __GLIBC__
    /* The JSON tree was several times the size of our tables, and glibc would hold on to it. */
    malloc_trim(0);
#endif
    return tokenizer;
}

void tokenizer_free(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    added_tokens_free(tokenizer->added);
    pretokenizer_free(tokenizer->pretokenizer);
    bpe_release(&tokenizer->bpe);
    vocabulary_release(&tokenizer->vocabulary);
    free(tokenizer);
}

size_t tokenizer_size(const struct tokenizer *tokenizer)
{
    return tokenizer->vocabulary.size;
}

size_t tokenizer_overhead(const struct tokenizer *tokenizer)
{
    return tokenizer->frame.count;
}

const char *tokenizer_piece(const struct tokenizer *tokenizer, uint32_t id)
{
    const struct piece *piece = vocabulary_piece(&tokenizer->vocabulary, id);

    return piece ? vocabulary_spelling(&tokenizer->vocabulary, piece) : NULL;
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, uint32_t id)
{
    const struct piece *piece = vocabulary_piece(&tokenizer->vocabulary, id);

    return piece && piece->special;
}

bool tokenizer_decode(const struct tokenizer *tokenizer, struct buffer *out, const uint32_t *ids,
                      size_t count, bool skip_special, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        const struct piece *piece = vocabulary_piece(&tokenizer->vocabulary, ids[i]);

        if (!piece)
            return error_set(err, ERROR_INVALID, "id %" PRIu32 " is not in the vocabulary", ids[i]);
        if (skip_special && piece->special)
            continue;

        const char *spelling = vocabulary_spelling(&tokenizer->vocabulary, piece);
        if (!piece->in_model || !alphabet_read(out, spelling, piece->size))
            buffer_append(out, spelling, piece->size);
    }
    return buffer_check(out, err);
}
