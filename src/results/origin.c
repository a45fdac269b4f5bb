#include "syzencoder/results/origin.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/macros.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *const members[] = {"id", "source", "title"};

json_t *origin_of_record(const json_t *record, json_t *fallback)
{
    json_t *origin = fallback ? json_object() : NULL;

    for (size_t i = 0; origin && i < COUNT_OF(members); i++) {
        json_t *value = json_object_get(record, members[i]);

        if (!json_is_string(value) && !json_is_integer(value))
            value = json_object_get(fallback, members[i]);
        if (value && json_object_set(origin, members[i], value) != 0) {
            json_decref(origin);
            return NULL;
        }
    }
    return origin;
}

/* The comma or brace after the member at `at`, whose value is a string or a number. */
static size_t member_end(const char *line, size_t size, size_t at)
{
    for (bool quoted = false; at < size && (quoted || (line[at] != ',' && line[at] != '}')); at++) {
        if (line[at] == '\\')
            at++;
        else if (line[at] == '"')
            quoted = !quoted;
    }
    return min_size(at, size);
}

size_t origin_size(const char *line, size_t size)
{
    size_t end = 0;

    for (size_t i = 0; i < COUNT_OF(members); i++) {
        const char *quote = memchr(line + end, '"', size - end);
        size_t length = strlen(members[i]), name = quote ? (size_t)(quote - line) + 1 : size;

        if (name + length < size && memcmp(line + name, members[i], length) == 0 &&
            line[name + length] == '"')
            end = member_end(line, size, name - 1);
    }
    return end;
}

json_t *origin_of_line(const char *line, size_t size, struct error *err)
{
    static const struct json_limits limits = {.depth = 1, .values = COUNT_OF(members) + 1};
    struct buffer object = {0};

    buffer_append(&object, line, min_size(size, max_size(origin_size(line, size), 1)));
    buffer_puts(&object, "}");

    json_t *origin =
        buffer_check(&object, err) ? json_parse(object.data, object.size, &limits, 0, err) : NULL;
    buffer_release(&object);
    return origin;
}

void origin_write(struct buffer *line, json_t *origin)
{
    json_write(line, json_incref(origin));
    if (!line->failed)
        buffer_truncate(line, line->size - 1);
}

struct origin_file origin_file_of(struct origin_cache *cache, const json_t *origin)
{
    const char *source = json_string_value(json_object_get(origin, "source"));
    char resolved[PATH_MAX];
    struct stat status;

    if (!source)
        return (struct origin_file){0};
    if (strcmp(source, cache->source) != 0) {
        bool exists =
            realpath(source, resolved) && stat(resolved, &status) == 0 && S_ISREG(status.st_mode);
        const char *name = exists ? resolved : source;

        cache->file = (struct origin_file){digest_short(name, strlen(name)), exists};
        snprintf(cache->source, sizeof cache->source, "%s", source);
    }
    return cache->file;
}

uint64_t origin_identity(struct origin_cache *cache, const json_t *origin)
{
    const char *source = json_string_value(json_object_get(origin, "source"));
    const json_t *id = json_object_get(origin, "id");
    const char *name = json_string_value(id);

    /* An id such as PATH:LINE depends on how the path was spelt. */
    if (name && source && strncmp(name, source, strlen(source)) == 0 &&
        strchr(":", name[strlen(source)]))
        name += strlen(source);

    uint64_t parts[] = {origin_file_of(cache, origin).digest,
                        name ? digest_short(name, strlen(name)) : (uint64_t)json_integer_value(id)};
    return digest_short(parts, sizeof parts);
}
