#include "frame.h"

#include "fields.h"

#include <string.h>

struct frame_parser {
    struct frame *frame;
    const struct vocabulary *vocabulary;
    size_t text_count; /* how often the text has been placed */
};

static bool place_token(struct frame_parser *parser, json_t *json, struct error *err)
{
    struct frame *frame = parser->frame;
    json_int_t id;

    if (!fields_unpack(json, err, "I", &id))
        return false;
    if (id < 0 || id >= NO_TOKEN || !vocabulary_piece(parser->vocabulary, id))
        return error_set(err, ERROR_INVALID, "id %lld is not in the vocabulary", (long long)id);
    if (frame->count == FRAME_MAX_TOKENS)
        return error_set(err, ERROR_INVALID, "adding over %d tokens is not supported",
                         FRAME_MAX_TOKENS);
    frame->ids[frame->count++] = id;
    return true;
}

static bool place_text(struct frame_parser *parser, struct error *err)
{
    parser->frame->leading = parser->frame->count;
    return ++parser->text_count == 1 ||
           error_set(err, ERROR_INVALID, "placing the text twice is not supported");
}

static bool parse_cls_and_sep(struct frame_parser *parser, json_t *json, struct error *err)
{
    json_t *name, *cls, *sep;

    return fields_unpack(json, err, "{s:[oo], s:[oo]}", "cls", &name, &cls, "sep", &name, &sep) &&
           place_token(parser, cls, err) && place_text(parser, err) &&
           place_token(parser, sep, err);
}

static bool place_special(struct frame_parser *parser, const json_t *specials, const char *name,
                          struct error *err)
{
    const json_t *ids = json_object_get(json_object_get(specials, name), "ids");

    if (!json_is_array(ids))
        return error_set(err, ERROR_INVALID, "special_tokens has no ids for '%.64s'", name);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        if (!place_token(parser, json_array_get(ids, i), err))
            return false;
    }
    return true;
}

static bool parse_template_item(struct frame_parser *parser, json_t *json, const json_t *specials,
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
        return place_special(parser, specials, name, err);
    if (strcmp(name, "A") != 0)
        return error_set(err, ERROR_INVALID, "a single text is sequence A, not '%.64s'", name);
    return place_text(parser, err);
}

static bool parse_template(struct frame_parser *parser, json_t *json, struct error *err)
{
    json_t *items, *specials;
    size_t placed = parser->text_count;

    if (!fields_unpack(json, err, "{s:o, s:o}", "single", &items, "special_tokens", &specials))
        return false;
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!parse_template_item(parser, json_array_get(items, i), specials, err))
            return false;
    }
    return parser->text_count > placed ||
           error_set(err, ERROR_INVALID, "the template leaves out the text");
}

static bool parse_member(void *context, json_t *json, struct error *err)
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

bool frame_parse(struct frame *frame, json_t *json, const struct vocabulary *vocabulary,
                 struct error *err)
{
    struct frame_parser parser = {.frame = frame, .vocabulary = vocabulary};

    return fields_flatten(json, "processors", parse_member, &parser, err);
}
