#include "fields.h"

#include <stdarg.h>
#include <string.h>

bool fields_unpack(json_t *json, struct error *err, const char *format, ...)
{
    json_error_t cause;
    va_list arguments;

    va_start(arguments, format);
    int status = json_vunpack_ex(json ? json : json_null(), &cause, 0, format, arguments);
    va_end(arguments);
    if (status == 0)
        return true;
    if (json_error_code(&cause) == json_error_out_of_memory)
        return error_no_memory(err);
    return error_set(err, ERROR_INVALID, "%s", cause.text);
}

bool fields_is_unset(const json_t *json)
{
    return !json || json_is_null(json) || json_is_false(json) ||
           (json_is_number(json) && json_number_value(json) == 0) ||
           (json_is_string(json) && json_string_length(json) == 0);
}

static const char *type_of(const json_t *json)
{
    const char *type = json_string_value(json_object_get(json, "type"));

    return type ? type : "";
}

bool fields_has_type(const json_t *json, const char *type)
{
    return strcmp(type_of(json), type) == 0;
}

bool fields_refuse_type(const json_t *json, struct error *err)
{
    return error_set(err, ERROR_INVALID, "type '%.64s' is not supported", type_of(json));
}

/* NOLINTNEXTLINE(misc-no-recursion): the JSON parser bounds the depth. */
bool fields_flatten(json_t *json, const char *key, fields_visitor *visit, void *context,
                    struct error *err)
{
    if (fields_is_unset(json))
        return true;
    if (!fields_has_type(json, "Sequence"))
        return visit(context, json, err);

    json_t *members = json_object_get(json, key);
    if (!json_is_array(members))
        return error_set(err, ERROR_INVALID, "a Sequence needs a list of %s", key);
    for (size_t i = 0; i < json_array_size(members); i++) {
        if (!fields_flatten(json_array_get(members, i), key, visit, context, err))
            return false;
    }
    return true;
}
