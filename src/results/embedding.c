#include "syzencoder/results/embedding.h"

#include "syzencoder/base/floats.h"

#include <nettle/base64.h>

static bool read_base64(struct buffer *out, const char *text, size_t length)
{
    struct base64_decode_ctx decoder;
    size_t size = BASE64_DECODE_LENGTH(length);
    uint8_t *room = (uint8_t *)buffer_extend(out, size);

    base64_decode_init(&decoder);
    if (!room || !base64_decode_update(&decoder, &size, room, length, text))
        return false;
    buffer_truncate(out, size);
    return size % sizeof(float) == 0;
}

static bool read_numbers(struct buffer *out, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *number = json_array_get(list, i);

        if (!json_is_number(number))
            return false;
        buffer_append(out, &(float){(float)json_number_value(number)}, sizeof(float));
    }
    return true;
}

bool embedding_read(struct buffer *floats, const json_t *record, struct error *err)
{
    const json_t *value = json_object_get(record, "embedding");
    bool ok = json_is_string(value)
                  ? read_base64(floats, json_string_value(value), json_string_length(value))
                  : read_numbers(floats, value);

    return buffer_check(floats, err) &&
           ((ok && floats->size > 0 &&
             floats_are_finite((const void *)floats->data, floats->size / sizeof(float))) ||
            error_set(err, ERROR_INVALID, "its \"embedding\" is not a list of finite numbers"));
}
