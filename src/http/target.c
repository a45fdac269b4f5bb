/*
 * libmicrohttpd decodes a path before we see it, so that %2F splits a segment and %00 cuts it
 * short. Hence we start from the target as it was sent.
 */
#include "internal.h"

#include "syzencoder/base/memory.h"

#include <stdio.h>
#include <string.h>

/* The size of "http://" or "https://" at the start of `text`, or 0. */
static size_t scheme_size(const char *text)
{
    size_t letters = strcspn(text, ":");
    bool is_http = letters >= strlen("http") && strncasecmp(text, "https", letters) == 0;

    return is_http && strncmp(text + letters, "://", 3) == 0 ? letters + 3 : 0;
}

bool http_target_init(struct http_target *target, const char *text, struct error *err)
{
    size_t scheme = scheme_size(text);
    size_t host = scheme > 0 ? strcspn(text + scheme, "/?@") : 0;
    const char *path = host > 0 && text[scheme + host] != '@' ? text + scheme + host : text;

    *target = (struct http_target){0};
    if (path == text) {
        target->query = memory_copy(text, strlen(text), err);
    } else {
        snprintf(target->host, sizeof target->host, "%.*s", (int)host, text + scheme);
        target->query = memory_format(err, "/%s", path + (*path == '/'));
    }
    target->path = strsep(&target->query, "?");
    return target->path != NULL;
}

static bool path_matches(const char *path, const struct http_route *route)
{
    for (const char *pattern = route->path; *pattern; pattern++) {
        size_t matched = *path == *pattern;

        if (*pattern == '{') {
            matched = strcspn(path, route->greedy ? "" : "/");
            pattern = strchr(pattern, '}');
        }
        if (matched == 0)
            return false;
        path += matched;
    }
    return !*path;
}

static void add_method(char allow[HTTP_ALLOW_SIZE], const char *method)
{
    size_t used = strlen(allow);

    snprintf(allow + used, HTTP_ALLOW_SIZE - used, "%s%s%s", used ? ", " : "", method,
             strcmp(method, "GET") == 0 ? ", HEAD" : "");
}

const struct http_route *http_target_route(const struct http_target *target, const char *method,
                                           const struct http_settings *settings,
                                           char allow[HTTP_ALLOW_SIZE], struct error *err)
{
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;

    allow[0] = '\0';
    for (size_t i = 0; i < settings->route_count; i++) {
        const struct http_route *route = &settings->routes[i];

        if (!path_matches(target->path, route))
            continue;
        if (strcmp(route->method, wanted) == 0)
            return route;
        add_method(allow, route->method);
    }
    if (allow[0])
        error_set(err, ERROR_WRONG_METHOD, "%.200s takes %s, not %s", target->path, allow, method);
    else
        error_set(err, ERROR_NOT_FOUND, "there is no route %.200s", target->path);
    return NULL;
}

static bool check_no_nul(const char *text, size_t size, struct error *err)
{
    return size == strlen(text) ||
           error_set(err, ERROR_INVALID, "a name or URL holds a NUL (%%00)");
}

static bool unescape(char *text, struct error *err)
{
    return check_no_nul(text, MHD_http_unescape(text), err);
}

bool http_read_urlencoded(char *text, http_form_visitor *visit, void *data, struct error *err)
{
    for (char *plus = text; (plus = strchr(plus, '+'));)
        *plus = ' ';
    while (text) {
        char *value = strsep(&text, "&");
        char *name = strsep(&value, "=");

        if ((*name || value) &&
            !(unescape(name, err) &&
              visit(data, name, value ? value : "", value ? MHD_http_unescape(value) : 0, err)))
            return false;
    }
    return true;
}

static bool decode_name(struct http_head *head, const char *path, struct error *err)
{
    const char *brace = strchr(head->route->path, '{');

    if (!brace)
        return true;

    const char *segment = path + (brace - head->route->path);
    head->name = memory_copy(segment, strcspn(segment, head->route->greedy ? "" : "/"), err);
    return head->name && unescape(head->name, err);
}

static bool add_parameter(void *data, const char *name, const char *value, size_t size,
                          struct error *err)
{
    struct http_head *head = data;

    head->parameters[head->parameter_count++] = (struct http_parameter){name, value};
    return check_no_nul(value, size, err);
}

bool http_target_decode(struct http_target *target, struct http_head *head, struct error *err)
{
    /* A parameter takes at least a letter, and each but the last an ampersand. */
    if (target->query && !(head->parameters = memory_new(strlen(target->query) / 2 + 1,
                                                         sizeof *head->parameters, err)))
        return false;
    return decode_name(head, target->path, err) &&
           (!target->query || http_read_urlencoded(target->query, add_parameter, head, err));
}
