/*
 * The server that tests/blackbox/test_http_layer.py drives. Its settings are environment variables
 * (see main), and it prints its address once it listens. SIGTERM stops it; SIGINT stops it now;
 * SIGUSR1 is /release for a server that no longer accepts.
 */
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/http/server.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_HELD = 256 };

static struct http_server *server;
static struct http_request *held[MOST_HELD];
static size_t held_count, abandoned_count, observed[600];
static size_t allocations_left = SIZE_MAX, failures_left;
static const int signal_numbers[] = {SIGTERM, SIGINT, SIGUSR1};
static uv_signal_t signals[COUNT_OF(signal_numbers)];

void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_realloc(void *memory, size_t size);

static bool allocation_fails(void)
{
    if (allocations_left > 0) {
        allocations_left--;
        return false;
    }
    if (failures_left == 0)
        return false;
    failures_left--;
    return true;
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t size)
{
    return allocation_fails() ? NULL : __real_realloc(memory, size);
}

void *__wrap_malloc(size_t size)
{
    return allocation_fails() ? NULL : __real_malloc(size);
}

static size_t number_in_path(const struct http_request *request)
{
    return strtoul(http_request_head(request)->name, NULL, 10);
}

static void reply_with(struct http_request *request, const char *type, const char *text,
                       size_t size)
{
    struct buffer body = {0};

    buffer_append(&body, text, size);
    http_reply(request, type, &body);
}

static void serve_echo(struct http_request *request, void *context)
{
    const struct buffer *body = http_request_body(request);

    (void)context;
    reply_with(request, "application/octet-stream", body->data, body->size);
}

static void serve_page(struct http_request *request, void *context)
{
    const char *page = http_request_head(request)->route->data;

    (void)context;
    reply_with(request, "text/html; charset=utf-8", page, strlen(page));
}

/* One line each: the name, the body's type, and the parameters. */
static void serve_description(struct http_request *request, void *context)
{
    struct buffer body = {0};
    size_t count = http_request_head(request)->parameter_count;
    const struct http_parameter *query = http_request_head(request)->parameters;

    (void)context;
    buffer_printf(&body, "%s\n%d\n", http_request_head(request)->name,
                  (int)http_request_head(request)->body_type);
    for (size_t i = 0; i < count; i++)
        buffer_printf(&body, "%s:%s\n", query[i].name, query[i].value);
    http_reply(request, "text/plain", &body);
}

static void serve_bytes(struct http_request *request, void *context)
{
    struct buffer body = {0};
    char *bytes = buffer_extend(&body, number_in_path(request));

    (void)context;
    if (bytes)
        memset(bytes, 'x', body.size);
    http_reply(request, "text/plain", &body);
}

/* The path has the error's kind, the body its message and the query the field to blame. */
static void serve_error(struct http_request *request, void *context)
{
    struct error err;
    size_t count = http_request_head(request)->parameter_count;
    const struct http_parameter *query = http_request_head(request)->parameters;

    (void)context;
    error_set(&err, (enum error_kind)number_in_path(request), "%s",
              http_request_body(request)->data);
    if (count > 0)
        error_blame(&err, query[0].value);
    http_fail(request, &err);
}

static void count_abandoned(void *request)
{
    (void)request;
    abandoned_count++;
}

static void give_up(void *request)
{
    abandoned_count++;
    serve_echo(request, NULL);
}

/* Never answers, but lets go when abandoned. */
static void serve_never(struct http_request *request, void *context)
{
    (void)context;
    http_on_abandon(request, give_up, request);
}

/* Echoes at the next /release, abandoned or not. */
static void serve_hold(struct http_request *request, void *context)
{
    (void)context;
    if (held_count == MOST_HELD)
        abort();
    held[held_count++] = request;
    http_on_abandon(request, count_abandoned, request);
}

static void release_held(void)
{
    while (held_count > 0)
        serve_echo(held[--held_count], NULL);
}

static void serve_release(struct http_request *request, void *context)
{
    release_held();
    serve_echo(request, context);
}

/* Lets as many allocations pass as the path says, then fails as many as the body says. */
static void serve_starve(struct http_request *request, void *context)
{
    size_t passes = number_in_path(request);
    size_t failures = strtoul(http_request_body(request)->data, NULL, 10);

    serve_echo(request, context);
    allocations_left = passes;
    failures_left = failures;
}

static void serve_state(struct http_request *request, void *context)
{
    struct http_load load = http_server_load(server);
    struct buffer body = {0};

    (void)context;
    buffer_printf(&body, "{\"connections\":%zu,\"buffered\":%zu,\"held\":%zu,\"abandoned\":%zu",
                  load.connections, load.buffered_bytes, held_count, abandoned_count);
    for (size_t status = 0; status < COUNT_OF(observed); status++)
        if (observed[status] > 0)
            buffer_printf(&body, ",\"status_%zu\":%zu", status, observed[status]);
    buffer_puts(&body, "}");
    http_reply(request, "application/json", &body);
}

static const struct http_route routes[] = {
    {"GET", "/", HTTP_ACCESS_OPEN, .serve = serve_page, .data = "<p>hello</p>"},
    {"GET", "/state", HTTP_ACCESS_OPEN, .serve = serve_state},
    {"POST", "/release", HTTP_ACCESS_OPEN, .serve = serve_release},
    {"POST", "/echo", HTTP_ACCESS_USER, .serve = serve_echo},
    {"POST", "/hold", HTTP_ACCESS_USER, .serve = serve_hold},
    {"POST", "/never", HTTP_ACCESS_USER, .serve = serve_never},
    {"POST", "/error/{kind}", HTTP_ACCESS_USER, .serve = serve_error},
    {"POST", "/starve/{passes}", HTTP_ACCESS_USER, .serve = serve_starve},
    {"GET", "/bytes/{count}", HTTP_ACCESS_USER, .serve = serve_bytes},
    {"GET", "/things/{name}", HTTP_ACCESS_USER, .serve = serve_description},
    {"PUT", "/things/{name}", HTTP_ACCESS_ADMIN, .upload = true, .serve = serve_echo},
};

static void observe(const struct http_outcome *outcome, void *context)
{
    (void)context;
    observed[outcome->status]++;
}

static double setting(const char *name, double fallback)
{
    const char *text = getenv(name);

    return text ? strtod(text, NULL) : fallback;
}

static void on_stopped(void *context)
{
    (void)context;
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        uv_close((uv_handle_t *)&signals[i], NULL);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)handle;
    if (number == SIGUSR1) {
        release_held();
        return;
    }
    http_server_stop(server, number == SIGTERM ? setting("DRAIN_SECONDS", 60) : 0, on_stopped);
    log_info("stopping");
}

int main(void)
{
    const struct http_settings settings = {
        .listen = getenv("LISTEN") ? getenv("LISTEN") : "127.0.0.1:0",
        .inherited_fd = (int)setting("INHERITED_FD", -1),
        .api_key = getenv("API_KEY"),
        .admin_key = getenv("ADMIN_KEY"),
        .allow_anonymous = getenv("ALLOW_ANONYMOUS") != NULL,
        .allowed_hosts = getenv("ALLOWED_HOSTS"),
        .limits.body_bytes = (size_t)setting("BODY_BYTES", 1e6),
        .limits.upload_bytes = (size_t)setting("UPLOAD_BYTES", 2e6),
        .limits.buffered_bytes = (size_t)setting("BUFFERED_BYTES", 1e8),
        .limits.connections = (size_t)setting("CONNECTIONS", 200),
        .limits.header_seconds = setting("HEADER_SECONDS", 60),
        .limits.body_seconds = setting("BODY_SECONDS", 60),
        .limits.work_seconds = setting("WORK_SECONDS", 0),
        .routes = routes,
        .route_count = COUNT_OF(routes),
        .observe = observe,
    };
    uv_loop_t loop;
    struct error err;

    log_set_level((enum log_level)setting("LOG_LEVEL", LOG_LEVEL_DEBUG));
    json_set_alloc_funcs(__wrap_malloc, free);
    uv_loop_init(&loop);
    server = http_server_start(&loop, &settings, &err);
    if (server) {
        for (size_t i = 0; i < COUNT_OF(signals); i++) {
            uv_signal_init(&loop, &signals[i]);
            uv_signal_start(&signals[i], on_signal, signal_numbers[i]);
        }
        puts(http_server_listener(server)->address);
        fflush(stdout);
    } else {
        log_error("%s", err.message);
    }
    uv_run(&loop, UV_RUN_DEFAULT);
    if (uv_loop_close(&loop) != 0)
        abort();
    return server ? EXIT_SUCCESS : 2;
}
