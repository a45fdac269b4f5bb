#include "internal.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Replies up to this size always go out, so that a full server still answers health checks. */
#define SMALL_REPLY_BYTES (64 * KIB)

const struct http_head *http_request_head(const struct http_request *request)
{
    return &request->head;
}

const struct buffer *http_request_body(const struct http_request *request)
{
    static const struct buffer empty = {.data = (char *)""};

    return request->body.data ? &request->body : &empty;
}

struct http_request *http_request_new(struct http_connection *connection, const char *target,
                                      struct error *err)
{
    struct http_request *request = memory_new(1, sizeof *request, err);

    if (!request || !http_target_init(&request->target, target, err)) {
        free(request);
        return NULL;
    }
    request->server = connection->server;
    request->connection = connection;
    request->started = clock_seconds();
    request->method[0] = '-';
    request->reply.write_error = request->server->settings.write_error;
    http_server_next_id(request->server, request->reply.request_id);
    request->server->request_count++;
    return request;
}

/* Brings the server's count up to date with what the request holds now. */
static void recount_bytes(struct http_request *request)
{
    size_t held = request->body.size + request->reply.body.size;

    request->server->buffered_bytes += held - request->held_bytes;
    request->held_bytes = held;
}

/* A request alone may pass the limit, or it could never be served. A scrape is no company. */
static bool fits_beside(const struct http_server *server, size_t others, size_t size,
                        struct error *err)
{
    size_t limit = server->settings.limits.buffered_bytes;
    bool alone = others <= min_size(SMALL_REPLY_BYTES, limit / 16);

    return alone || (others <= limit && size <= limit - others) ||
           error_set(err, ERROR_BUSY,
                     "other requests and their replies fill the server's %zu bytes of buffers",
                     limit);
}

static bool may_hold(const struct http_request *request, size_t size, struct error *err)
{
    const struct http_server *server = request->server;

    return fits_beside(server, server->buffered_bytes - request->held_bytes, size, err);
}

bool http_request_reserve(struct http_request *request, size_t size, struct error *err)
{
    struct http_server *server = request->server;
    size_t reserved = server->reserved_bytes;

    if (size <= SMALL_REPLY_BYTES)
        return true;
    do {
        size_t others = reserved + server->buffered_bytes - request->body.size;

        /* `size` is the most that it could be, so room for half is enough. */
        if (!fits_beside(server, others, size / 2, err))
            return false;
    } while (!atomic_compare_exchange_weak(&server->reserved_bytes, &reserved, reserved + size));
    request->reserved_bytes = size;
    return true;
}

size_t http_request_body_limit(const struct http_request *request)
{
    const struct http_limits *limits = &request->server->settings.limits;

    return request->head.route->upload ? limits->upload_bytes : limits->body_bytes;
}

bool http_request_expect(const struct http_request *request, size_t size, struct error *err)
{
    size_t limit = http_request_body_limit(request);

    if (size > limit - request->body.size)
        return error_set(err, ERROR_TOO_LARGE, "the body is larger than %zu bytes", limit);
    return size == 0 || may_hold(request, request->body.size + size, err);
}

bool http_request_append(struct http_request *request, const char *bytes, size_t size,
                         struct error *err)
{
    if (!http_request_expect(request, size, err))
        return false;
    buffer_append(&request->body, bytes, size);
    recount_bytes(request);
    return buffer_check(&request->body, err);
}

void http_request_set_error(struct http_request *request, const struct error *err)
{
    if (request->head.route && request->head.route->write_error)
        request->reply.write_error = request->head.route->write_error;
    http_reply_set_error(&request->reply, err);
    request->error = *err;
    buffer_check(&request->reply.body, &request->error);
    recount_bytes(request);
}

/* Frees whatever neither the route nor the connection needs any more. */
static void release_unused(struct http_request *request)
{
    struct http_server *server = request->server;

    if (!request->with_route)
        buffer_release(&request->body);
    if (!request->connection)
        buffer_release(&request->reply.body);
    recount_bytes(request);
    if (request->with_route || request->connection)
        return;
    free(request->target.path);
    free(request->head.name);
    free(request->head.parameters);
    free(request);
    server->request_count--;
    if (server->stopping)
        http_server_wake(server);
}

/* A route that answers from within `serve` finds its connection not yet suspended. */
static void resume(struct http_connection *connection)
{
    if (connection->phase == HTTP_WORKING)
        http_connection_resume(connection);
}

static void take_from_route(struct http_request *request)
{
    assert(request->with_route);
    request->with_route = false;
    recount_bytes(request);
    request->server->reserved_bytes -= request->reserved_bytes;
    if (!request->abandoned)
        resume(request->connection);
    release_unused(request);
}

void http_set_header(struct http_request *request, const char *name, const char *value)
{
    if (!request->abandoned)
        request->reply.extra = (struct http_header){name, value};
}

void http_reply(struct http_request *request, const char *content_type, struct buffer *body)
{
    struct error err;

    if (!request->abandoned) {
        if (buffer_check(body, &err) &&
            (body->size <= SMALL_REPLY_BYTES || request->reserved_bytes > 0 ||
             may_hold(request, body->size, &err)))
            http_reply_set(&request->reply, content_type, body);
        else
            http_request_set_error(request, &err);
    }
    buffer_release(body);
    take_from_route(request);
}

bool http_request_has_version(const struct http_request *request, const char *version)
{
    char etag[HTTP_ID_SIZE];

    snprintf(etag, sizeof etag, "\"%s\"", version);
    return strstr(request->if_none_match, etag) || strcmp(request->if_none_match, "*") == 0;
}

void http_reply_version(struct http_request *request, const char *content_type, const char *version,
                        struct buffer *body)
{
    snprintf(request->reply.etag, sizeof request->reply.etag, "\"%s\"", version);
    if (request->abandoned || !http_request_has_version(request, version)) {
        http_reply(request, content_type, body);
        return;
    }
    buffer_release(body);
    http_reply_set(&request->reply, content_type, body);
    request->reply.status = MHD_HTTP_NOT_MODIFIED;
    take_from_route(request);
}

void http_fail(struct http_request *request, const struct error *err)
{
    if (!request->abandoned)
        http_request_set_error(request, err);
    take_from_route(request);
}

void http_on_abandon(struct http_request *request, void (*abandon)(void *data), void *data)
{
    assert(!request->abandoned);
    request->abandon = abandon;
    request->abandon_data = data;
}

void http_request_abandon(struct http_request *request, const struct error *err)
{
    request->abandoned = true;
    http_request_set_error(request, err);
    resume(request->connection);
    if (request->abandon)
        request->abandon(request->abandon_data);
}

static enum log_level level_for(const struct http_outcome *outcome, const struct error *err)
{
    unsigned status = outcome->status;
    /* Probes ask many times a second while a model downloads. */
    bool not_ready = status == MHD_HTTP_SERVICE_UNAVAILABLE && outcome->route &&
                     outcome->route->access == HTTP_ACCESS_OPEN;
    /* So do fuzzers, for a classifier that still waits for examples. */
    bool not_there_yet = status == MHD_HTTP_NOT_FOUND && err->param[0];

    if (status < MHD_HTTP_BAD_REQUEST || not_ready || not_there_yet)
        return LOG_LEVEL_DEBUG;
    if (status == MHD_HTTP_INTERNAL_SERVER_ERROR || status == MHD_HTTP_FAILED_DEPENDENCY)
        return LOG_LEVEL_ERROR;
    return LOG_LEVEL_INFO;
}

void http_request_end(struct http_request *request, const struct error *failure)
{
    const struct http_settings *settings = &request->server->settings;
    const char *message = failure ? failure->message : request->error.message;
    const struct http_outcome outcome = {
        .route = request->head.route,
        .status = failure ? http_status_of(failure->kind) : request->reply.status,
        .seconds = clock_seconds() - request->started,
    };

    log_write(level_for(&outcome, &request->error), "request %s: %s %.200s %u %.1f ms%s%s",
              request->reply.request_id, request->method, request->target.path, outcome.status,
              1e3 * outcome.seconds, message[0] ? ": " : "", message);
    if (settings->observe)
        settings->observe(&outcome, settings->context);
    request->connection->request = NULL;
    request->connection = NULL;
    release_unused(request);
}
