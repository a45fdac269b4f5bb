/* A request's target, "/path?query" or "http://host/path?query", and the route that it leads to. */
#pragma once

#include "syzencoder/http/form.h"
#include "syzencoder/http/server.h"

enum { HTTP_ALLOW_SIZE = 64 };

struct http_target {
    char host[256]; /* empty unless the target is a whole URL */
    char *path;     /* as sent; the same allocation goes on to hold the query */
    char *query;
    char *name;
    struct http_parameter *parameters;
    size_t parameter_count, capacity;
};

/* Visits the fields of a query or a form, and decodes them in place. */
bool http_read_urlencoded(char *text, http_form_visitor *visit, void *data, struct error *err);

bool http_target_init(struct http_target *target, const char *text, struct error *err);

/* After ERROR_WRONG_METHOD, `allow` lists the methods that the path does take. */
const struct http_route *http_target_route(const struct http_target *target, const char *method,
                                           const struct http_settings *settings,
                                           char allow[HTTP_ALLOW_SIZE], struct error *err);

/* Fills in the name and the parameters. Call it once. */
bool http_target_decode(struct http_target *target, const struct http_route *route,
                        struct error *err);

void http_target_release(struct http_target *target);
