/* Loading a tokenizer.json, and looking its tokens up. encode.c runs a text through it. */
#include "stages.h"

#include "fields.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#define MAX_FILE_SIZE (64 * MIB)

static bool place_token(struct tokenizer *tokenizer, json_t *json, struct error *err)
{
    struct frame *frame = &tokenizer->frame;
    json_int_t id;

    if (!fields_unpack(json, err, "I", &id))
        return false;
    if (id < 0 || id >= NO_TOKEN || !vocabulary_piece(&tokenizer->vocabulary, id))
        return error_set(err, ERROR_INVALID, "id %lld is not in the vocabulary", (long long)id);
    if (frame->count == FRAME_MAX_TOKENS)
        return error_set(err, ERROR_INVALID, "adding over %d tokens is not supported",
                         FRAME_MAX_TOKENS);
    frame->ids[frame->count++] = id;
    return true;
}

static bool place_text(struct frame *frame, struct error *err)
{
    if (frame->has_text)
        return error_set(err, ERROR_INVALID, "placing the text twice is not supported");
    frame->has_text = true;
    frame->leading = frame->count;
    return true;
}

static bool parse_cls_and_sep(struct tokenizer *tokenizer, json_t *json, struct error *err)
{
    json_t *name, *cls, *sep;

    return fields_unpack(json, err, "{s:[oo], s:[oo]}", "cls", &name, &cls, "sep", &name, &sep) &&
           place_token(tokenizer, cls, err) && place_text(&tokenizer->frame, err) &&
           place_token(tokenizer, sep, err);
}

static bool place_special(struct tokenizer *tokenizer, const json_t *specials, const char *name,
                          struct error *err)
{
    const json_t *ids = json_object_get(json_object_get(specials, name), "ids");

    if (!json_is_array(ids))
        return error_set(err, ERROR_INVALID, "special_tokens has no ids for '%.64s'", name);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        if (!place_token(tokenizer, json_array_get(ids, i), err))
            return false;
    }
    return true;
}

static bool parse_template_item(struct tokenizer *tokenizer, json_t *json, const json_t *specials,
                                struct error *err)
{
    bool is_text = json_object_get(json, "Sequence") != NULL;
    const char *name;
    json_int_t type;

    if (!fields_unpack(json, err, "{s:{s:s, s:I}}", is_text ? "Sequence" : "SpecialToken", "id",
                       &name, "type_id", &type))
        return false;
    if (type != 0)
        return error_set(err, ERROR_INVALID, "a type_id other than 0 is not supported");
    if (!is_text)
        return place_special(tokenizer, specials, name, err);
    if (strcmp(name, "A") != 0)
        return error_set(err, ERROR_INVALID, "a single text is sequence A, not '%.64s'", name);
    return place_text(&tokenizer->frame, err);
}

static bool parse_template(struct tokenizer *tokenizer, json_t *json, struct error *err)
{
    json_t *items, *specials;
    bool had_text = tokenizer->frame.has_text;

    if (!fields_unpack(json, err, "{s:o, s:o}", "single", &items, "special_tokens", &specials))
        return false;
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!parse_template_item(tokenizer, json_array_get(items, i), specials, err))
            return false;
    }
    return tokenizer->frame.has_text != had_text ||
           error_set(err, ERROR_INVALID, "the template leaves out the text");
}

static bool parse_processor(void *context, json_t *json, struct error *err)
{
    /* This one only trims offsets, which we never do. */
    if (fields_has_type(json, "ByteLevel"))
        return true;
    if (fields_has_type(json, "RobertaProcessing") || fields_has_type(json, "BertProcessing"))
        return parse_cls_and_sep(context, json, err);
    if (fields_has_type(json, "TemplateProcessing"))
        return parse_template(context, json, err);
    return fields_refuse_type(json, err);
}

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

    if (!bpe_parse(&tokenizer->bpe, vocabulary, json_object_get(json, "model"), err))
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
    return fields_flatten(json_object_get(json, "post_processor"), "processors", parse_processor,
                          tokenizer, err) ||
           error_prefix(err, "post_processor");
}

struct tokenizer *tokenizer_parse(const char *json, size_t size, struct error *err)
{
    if (size > MAX_FILE_SIZE) {
        error_set(err, ERROR_TOO_LARGE, "a tokenizer may have at most %zu bytes", MAX_FILE_SIZE);
        return NULL;
    }

    json_t *root = json_parse(json, size, &(struct json_limits){32, SIZE_MAX}, 0, err);
    struct tokenizer *tokenizer = root ? memory_new(1, sizeof *tokenizer, err) : NULL;
    bool ok = tokenizer && parse_stages(tokenizer, root, err);

    if (ok) {
        json_object_del(root, "model");
        tokenizer->settings = root;
        return tokenizer;
    }
    json_decref(root);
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
    json_decref(tokenizer->settings);
    added_tokens_free(tokenizer->added);
    pretokenizer_free(tokenizer->pretokenizer);
    bpe_release(&tokenizer->bpe);
    vocabulary_release(&tokenizer->vocabulary);
    free(tokenizer);
}

const json_t *tokenizer_settings(const struct tokenizer *tokenizer)
{
    return tokenizer->settings;
}

bool tokenizer_adds_prefix_space(const struct tokenizer *tokenizer)
{
    return pretokenizer_adds_prefix_space(tokenizer->pretokenizer);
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

    return piece ? strings_get(&tokenizer->vocabulary.spellings, piece->number, NULL) : NULL;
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

        size_t size;
        const char *spelling = strings_get(&tokenizer->vocabulary.spellings, piece->number, &size);
        if (!piece->in_model || !alphabet_read(out, spelling, size))
            buffer_append(out, spelling, size);
    }
    return buffer_check(out, err);
}
