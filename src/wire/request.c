#include "syzencoder/wire/request.h"

#include "syzencoder/base/utf8.h"
#include "syzencoder/http/form.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AT(member) offsetof(struct wire_request, member)

enum field_type {
    TYPE_VALUE,
    TYPE_FIELDS,
    TYPE_NAMES,
    TYPE_MANY_NAMES,
    TYPE_TEXT,
    TYPE_SWITCH,
    TYPE_TRISTATE,
    TYPE_COUNT,
    TYPE_POSITIVE,
    TYPE_CHOICE
};

static const char *const direction_names[] = {"Right", "right", "Left", "left", NULL};

static const struct field_spec {
    const char *name;
    enum field_type type;
    size_t offset;
    const char *const *choices;
} specs[] = {
    [FIELD_PROGRAMS] = {"programs", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_RAW] = {"raw", TYPE_SWITCH, AT(options.raw), NULL},
    [FIELD_CANONICAL] = {"canonical", TYPE_TRISTATE, AT(options.canonical), NULL},
    [FIELD_OVERFLOW] = {"overflow", TYPE_CHOICE, AT(options.overflow), overflow_names},
    [FIELD_MAX_TOKENS] = {"max_tokens", TYPE_COUNT, AT(options.max_tokens), NULL},
    [FIELD_POOLING] = {"pooling", TYPE_CHOICE, AT(options.pooling), pooling_names},
    [FIELD_NORMALIZE] = {"normalize", TYPE_SWITCH, AT(options.normalize), NULL},
    [FIELD_ENCODING] = {"encoding", TYPE_CHOICE, AT(options.encoding), encoding_names},
    [FIELD_CLASSIFIER] = {"classifier", TYPE_TEXT, AT(classifier), NULL},
    [FIELD_CLASSIFIERS] = {"classifiers", TYPE_NAMES, AT(classifiers), NULL},
    [FIELD_COMPACT] = {"compact", TYPE_SWITCH, AT(options.compact), NULL},
    [FIELD_LABEL] = {"label", TYPE_TEXT, AT(options.label), NULL},
    [FIELD_REFERENCE] = {"reference", TYPE_TEXT, AT(options.reference), NULL},
    [FIELD_METHOD] = {"method", TYPE_CHOICE, AT(options.method), method_names},
    [FIELD_STEPS] = {"steps", TYPE_COUNT, AT(options.steps), NULL},
    [FIELD_TOLERANCE] = {"tolerance", TYPE_POSITIVE, AT(options.tolerance), NULL},
    [FIELD_ONLY_PREDICTED] = {"only_predicted", TYPE_SWITCH, AT(options.only_predicted), NULL},
    [FIELD_IDS] = {"ids", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_SKIP_SPECIAL_TOKENS] = {"skip_special_tokens", TYPE_SWITCH, AT(skip_special_tokens),
                                   NULL},
    [FIELD_INPUT] = {"input", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_NATIVE_IDS] = {"native_ids", TYPE_SWITCH, AT(native_ids), NULL},
    [FIELD_MODEL] = {"model", TYPE_TEXT, AT(ignored), NULL},
    [FIELD_ENCODING_FORMAT] = {"encoding_format", TYPE_CHOICE, AT(options.encoding),
                               encoding_names},
    [FIELD_DIMENSIONS] = {"dimensions", TYPE_COUNT, AT(dimensions), NULL},
    [FIELD_USER] = {"user", TYPE_TEXT, AT(ignored), NULL},
    [FIELD_DATA] = {"data", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_BODY] = {"body", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_EXAMPLES] = {"examples", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_REACH] = {"reach", TYPE_NAMES, AT(reach), NULL},
    [FIELD_SKIP_BAD] = {"skip_bad", TYPE_SWITCH, AT(skip_bad), NULL},
    [FIELD_REPLACE] = {"replace", TYPE_SWITCH, AT(replace), NULL},
    [FIELD_INPUTS] = {"inputs", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_PARAMETERS] = {"parameters", TYPE_FIELDS, 0, NULL},
    [FIELD_TRUNCATE] = {"truncate", TYPE_TRISTATE, AT(truncate), NULL},
    [FIELD_TRUNCATION_DIRECTION] = {"truncation_direction", TYPE_CHOICE, AT(truncation_direction),
                                    direction_names},
    [FIELD_PROMPT_NAME] = {"prompt_name", TYPE_TEXT, AT(ignored), NULL},
    [FIELD_ADD_SPECIAL_TOKENS] = {"add_special_tokens", TYPE_TRISTATE, AT(add_special_tokens),
                                  NULL},
    [FIELD_RAW_SCORES] = {"raw_scores", TYPE_SWITCH, AT(raw_scores), NULL},
    [FIELD_TOP_K] = {"top_k", TYPE_COUNT, AT(top_k), NULL},
    [FIELD_TOP] = {"top", TYPE_COUNT, AT(options.top), NULL},
    [FIELD_FUNCTIONS] = {"functions", TYPE_MANY_NAMES, AT(functions), NULL},
    [FIELD_EXECUTIONS] = {"executions", TYPE_VALUE, AT(inputs), NULL},
    [FIELD_COST] = {"cost", TYPE_POSITIVE, AT(cost), NULL},
};

static bool refuse_with_list(struct error *err, struct buffer *list)
{
    if (buffer_check(list, err))
        error_set(err, ERROR_INVALID, "%s", list->data);
    buffer_release(list);
    return false;
}

static const struct field_spec *find_spec(const char *name, uint64_t fields, struct error *err)
{
    struct buffer message = {0};
    const char *separator = "; this route takes";

    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        if (fields >> i & 1 && strcmp(specs[i].name, name) == 0)
            return &specs[i];
    }
    buffer_printf(&message, "unknown field \"%.60s\"", name);
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        if (fields >> i & 1) {
            buffer_printf(&message, "%s %s", separator, specs[i].name);
            separator = ",";
        }
    }
    refuse_with_list(err, &message);
    return NULL;
}

static bool read_choice(int *out, const struct field_spec *spec, struct text text,
                        struct error *err)
{
    struct buffer message = {0};

    for (int i = 0; text.data && spec->choices[i]; i++) {
        if (strlen(spec->choices[i]) == text.size && strcmp(spec->choices[i], text.data) == 0) {
            *out = i;
            return true;
        }
    }
    buffer_printf(&message, "%s must be one of", spec->name);
    for (int i = 0; spec->choices[i]; i++)
        buffer_printf(&message, "%s \"%s\"", i > 0 ? "," : "", spec->choices[i]);
    return refuse_with_list(err, &message);
}

static bool is_list_of_names(const json_t *value, size_t most)
{
    size_t count = 0;

    while (json_is_string(json_array_get(value, count)))
        count++;
    return count > 0 && count == json_array_size(value) && count <= most;
}

static bool read_field(struct wire_request *request, const struct field_spec *spec,
                       const json_t *value, struct error *err)
{
    void *out = (char *)request + spec->offset;
    const char *wanted = NULL;

    switch (spec->type) {
    case TYPE_VALUE:
        if (request->inputs)
            return error_set(err, ERROR_INVALID, "%s gives the program a second time", spec->name);
        *(const json_t **)out = value;
        break;
    case TYPE_FIELDS:
        wanted = json_is_object(value) ? NULL : "an object";
        break;
    case TYPE_NAMES:
        *(const json_t **)out = value;
        wanted =
            is_list_of_names(value, QUERY_MOST_CLASSIFIERS) ? NULL : "a list of from 1 to 64 names";
        break;
    case TYPE_MANY_NAMES:
        *(const json_t **)out = value;
        wanted = is_list_of_names(value, SIZE_MAX) ? NULL : "a list of one or more names";
        break;
    case TYPE_TEXT:
        *(struct text *)out = wire_text(value);
        wanted = json_is_string(value) ? NULL : "a string";
        break;
    case TYPE_SWITCH:
        *(bool *)out = json_is_true(value);
        wanted = json_is_boolean(value) ? NULL : "true or false";
        break;
    case TYPE_TRISTATE:
        *(enum tristate *)out = json_is_true(value) ? TRISTATE_TRUE : TRISTATE_FALSE;
        wanted = json_is_boolean(value) ? NULL : "true or false";
        break;
    case TYPE_COUNT:
        wanted = json_is_whole(value, 1, INT32_MAX) ? NULL : "a whole number from 1 to 2147483647";
        *(size_t *)out = wanted ? 0 : (size_t)json_number_value(value);
        break;
    case TYPE_POSITIVE:
        *(double *)out = json_number_value(value);
        wanted = json_number_value(value) > 0 ? NULL : "a number above 0";
        break;
    case TYPE_CHOICE:
        return read_choice(out, spec, wire_text(value), err);
    }
    return !wanted || error_set(err, ERROR_INVALID, "%s must be %s", spec->name, wanted);
}

static json_t *split_at_commas(const char *text)
{
    json_t *list = json_array();

    for (size_t size;; text += size + 1) {
        size = strcspn(text, ",");
        json_append(&list, json_stringn_nocheck(text, size));
        if (!text[size])
            return list;
    }
}

/* The JSON value that a parameter stands for. Text that fits no type is left for read_field(). */
static json_t *parameter_value(const struct field_spec *spec, const char *text)
{
    char *end;
    double number = strtod(text, &end);
    bool is_switch = spec->type == TYPE_SWITCH || spec->type == TYPE_TRISTATE;

    if (is_switch && (!strcasecmp(text, "true") || !strcmp(text, "1")))
        return json_true();
    if (is_switch && (!strcasecmp(text, "false") || !strcmp(text, "0")))
        return json_false();
    if ((spec->type == TYPE_COUNT || spec->type == TYPE_POSITIVE) && !*end && isfinite(number))
        return json_real(number);
    if (spec->type == TYPE_NAMES || spec->type == TYPE_MANY_NAMES)
        return split_at_commas(text);
    return json_string_nocheck(text);
}

static bool add_parameter(json_t *root, const struct http_parameter *parameter, uint64_t fields,
                          struct error *err)
{
    const struct field_spec *spec = find_spec(parameter->name, fields, err);

    if (!spec)
        return false;
    if (spec->type == TYPE_VALUE || spec->type == TYPE_FIELDS)
        return error_set(err, ERROR_INVALID, "%s belongs in the body", spec->name);
    if (json_object_get(root, spec->name))
        return error_set(err, ERROR_INVALID, "%s is given twice", spec->name);
    return json_object_set_new(root, spec->name, parameter_value(spec, parameter->value)) == 0 ||
           error_no_memory(err);
}

struct form_fields {
    json_t *root;
    uint64_t fields;
};

static bool add_form_field(void *data, const char *name, const char *value, size_t size,
                           struct error *err)
{
    const struct form_fields *form = data;
    const struct field_spec *spec = find_spec(name, form->fields, err);

    if (!spec)
        return error_blame(err, name);
    if (spec->type != TYPE_VALUE)
        return add_parameter(form->root, &(struct http_parameter){name, value}, form->fields, err);
    if (json_object_get(form->root, name))
        return error_set(err, ERROR_INVALID, "%s is given twice", name);
    return json_object_set_new(form->root, name, json_stringn_nocheck(value, size)) == 0 ||
           error_no_memory(err);
}

static bool read_form(struct wire_request *request, uint64_t fields, struct error *err)
{
    if (!(fields & TAKES(DATA)))
        return error_set(err, ERROR_INVALID, "forms are not read: send the program as the body");
    request->root = json_object();
    if (!request->root)
        return error_no_memory(err);
    return http_form_read(request->body_type, request->body.data, request->body.size,
                          add_form_field, &(struct form_fields){request->root, fields}, err);
}

/* curl calls any body a form, so one that is not multipart must also start as TorchServe's do. */
static bool is_form(const struct wire_request *request)
{
    const char *start = request->body.data;

    return request->body_type == HTTP_TYPE_MULTIPART ||
           (request->body_type == HTTP_TYPE_URLENCODED &&
            (strncmp(start, "data=", 5) == 0 || strncmp(start, "body=", 5) == 0));
}

static bool is_json(const struct wire_request *request)
{
    const char *start = request->body.data + utf8_mark_size(request->body.data, request->body.size);

    return request->body_type == HTTP_TYPE_JSON || start[strspn(start, " \t\r\n")] == '{';
}

static bool read_body(struct wire_request *request, uint64_t fields, struct error *err)
{
    const struct service_limits *limits = &request->service->limits;
    /* An example is a record as a file would hold it, so its own nesting is what counts. */
    size_t around = fields & TAKES(EXAMPLES) ? 2 : 0;
    struct json_limits bounds = {limits->json_depth + around, limits->json_values};

    if (is_form(request))
        return read_form(request, fields, err);
    if (request->body.size == 0)
        return error_set(err, ERROR_INVALID, "the body is empty");
    if (fields & TAKES(PROGRAMS) && !is_json(request)) {
        request->is_plain = true;
        request->root = json_object();
        return request->root || error_no_memory(err);
    }
    request->root =
        json_parse(request->body.data, request->body.size, &bounds, JSON_ALLOW_NUL, err);
    return request->root && (json_is_object(request->root) ||
                             error_set(err, ERROR_INVALID, "the body must be a JSON object"));
}

static bool read_fields(struct wire_request *request, json_t *object, uint64_t fields,
                        struct error *err)
{
    const char *name;
    const json_t *value;

    json_object_foreach (object, name, value) {
        const struct field_spec *spec = find_spec(name, fields, err);

        if (!spec)
            return error_blame(err, name);
        if (json_is_null(value))
            continue;

        uint64_t field = UINT64_C(1) << (spec - specs);
        if (request->given & field) {
            error_set(err, ERROR_INVALID, "%s is given twice", name);
            return error_blame(err, name);
        }
        if (!read_field(request, spec, value, err))
            return error_blame(err, name);
        request->given |= field;
    }
    return true;
}

bool wire_parse(struct wire_request *request, uint64_t fields, struct error *err)
{
    if (!read_body(request, fields, err))
        return false;
    for (size_t i = 0; i < request->parameter_count; i++) {
        if (!add_parameter(request->root, &request->parameters[i], fields, err))
            return error_blame(err, request->parameters[i].name);
    }
    return read_fields(request, request->root, fields, err) &&
           read_fields(request, json_object_get(request->root, "parameters"),
                       fields & ~(TAKES(INPUTS) | TAKES(PARAMETERS)), err);
}

void wire_release(struct wire_request *request)
{
    json_decref(request->root);
    *request = (struct wire_request){0};
}
