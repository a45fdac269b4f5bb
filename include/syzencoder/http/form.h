/* Bodies that are HTML forms. Safe from any thread. */
#pragma once

#include "syzencoder/http/request.h"

/* A NUL follows the `size` bytes of `value`. Neither string outlives the call. */
typedef bool http_form_visitor(void *data, const char *name, const char *value, size_t size,
                               struct error *err);

/* Visits each field of a body of HTTP_TYPE_MULTIPART or HTTP_TYPE_URLENCODED. */
bool http_form_read(enum http_body_type type, const char *body, size_t size,
                    http_form_visitor *visit, void *data, struct error *err);
