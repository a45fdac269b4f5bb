#include "internal.h"

#include "syzencoder/base/log.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:/+="

/* NULL if there was no memory for it. */
static struct http_connection *connection_of(struct MHD_Connection *mhd)
{
    return MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static const char *header(const struct http_request *request, const char *name)
{
    return MHD_lookup_connection_value(request->connection->mhd, MHD_HEADER_KIND, name);
}

static enum http_body_type body_type_of(const char *content_type)
{
    char type[256] = ""; /* without its parameters */

    if (content_type)
        sscanf(content_type, "%255[^; \t]", type);
    if (fnmatch("multipart/*", type, FNM_CASEFOLD) == 0)
        return HTTP_TYPE_MULTIPART;
    if (strcasecmp(type, "application/x-www-form-urlencoded") == 0)
        return HTTP_TYPE_URLENCODED;
    if (strcasecmp(type, "application/json") == 0 || fnmatch("?*+json", type, FNM_CASEFOLD) == 0)
        return HTTP_TYPE_JSON;
    return HTTP_TYPE_OTHER;
}

/* Copies what is needed later: libmicrohttpd frees the headers when the client leaves. */
static void note_headers(struct http_request *request, const char *method)
{
    const char *id = header(request, "X-Request-Id"), *etags = header(request, "If-None-Match");
    const union MHD_ConnectionInfo *client =
        MHD_get_connection_info(request->connection->mhd, MHD_CONNECTION_INFO_CLIENT_ADDRESS);

    request->head.peer = ip_address_of(client->client_addr);
    snprintf(request->method, sizeof request->method, "%s", method);
    request->reply.headers_only = strcmp(method, "HEAD") == 0;
    request->head.body_type = body_type_of(header(request, "Content-Type"));
    if (etags)
        snprintf(request->if_none_match, sizeof request->if_none_match, "%s", etags);
    if (id && id[0] && strlen(id) < HTTP_ID_SIZE && !id[strspn(id, ID_CHARACTERS)])
        snprintf(request->reply.request_id, HTTP_ID_SIZE, "%s", id);
}

/* libmicrohttpd has already refused a length that is not a number. */
static size_t declared_size(const struct http_request *request)
{
    const char *length = header(request, "Content-Length");

    return length ? strtoul(length, NULL, 10) : 0;
}

/* The headers that say how to read the body, which may each come several times. */
struct wrapping {
    size_t framings, gzips;
    bool unknown_framing;
    const char *unknown_encoding;
};

static enum MHD_Result note_wrapping(void *data, enum MHD_ValueKind kind, const char *name,
                                     const char *value)
{
    struct wrapping *wrapping = data;
    bool is_transfer = strcasecmp(name, "Transfer-Encoding") == 0;

    (void)kind;
    wrapping->framings += is_transfer || strcasecmp(name, "Content-Length") == 0;
    wrapping->unknown_framing |= is_transfer && strcasecmp(value, "chunked") != 0;
    if (strcasecmp(name, "Content-Encoding") != 0 || !*value || strcasecmp(value, "identity") == 0)
        return MHD_YES;
    if ((strcasecmp(value, "gzip") != 0 && strcasecmp(value, "x-gzip") != 0) ||
        ++wrapping->gzips > 1)
        wrapping->unknown_encoding = value;
    return MHD_YES;
}

/*
 * Of several such headers libmicrohttpd follows any one, and a proxy in front might see another end
 * to the body than we do.
 */
static bool check_framing(const struct wrapping *wrapping, struct error *err)
{
    return (wrapping->framings <= 1 && !wrapping->unknown_framing) ||
           error_set(err, ERROR_INVALID,
                     "send either Content-Length or 'Transfer-Encoding: chunked', and only once");
}

static bool check_encoding(const struct wrapping *wrapping, struct error *err)
{
    return !wrapping->unknown_encoding ||
           error_set(err, ERROR_ENCODING,
                     "the Content-Encoding '%.60s' is not supported: send the body as it is, or in "
                     "one layer of gzip",
                     wrapping->unknown_encoding);
}

/* Open routes ignore the limit, so that a full server still answers health checks. */
static bool check_connection_limit(const struct http_request *request, struct error *err)
{
    return http_connection_count_in(request->connection) ||
           request->head.route->access == HTTP_ACCESS_OPEN ||
           error_set(err, ERROR_BUSY, "the server is at its limit of %zu connections",
                     request->server->settings.limits.connections);
}

static bool admit(struct http_request *request, const struct wrapping *wrapping, struct error *err)
{
    const struct http_settings *settings = &request->server->settings;
    const char *host = *request->target.host ? request->target.host : header(request, "Host");

    if (!check_framing(wrapping, err) ||
        !http_guard_browser(settings, request->server->listener.scope, host,
                            header(request, "Origin"), err))
        return false;
    request->head.route =
        http_target_route(&request->target, request->method, settings, request->reply.allow, err);
    return request->head.route &&
           http_guard_key(settings, request->head.route->access, header(request, "Authorization"),
                          err) &&
           http_target_decode(&request->target, &request->head, err) &&
           check_encoding(wrapping, err) && check_connection_limit(request, err) &&
           http_request_expect(request, declared_size(request), err);
}

static void send_reply(struct http_connection *connection)
{
    struct http_reply *reply = &connection->request->reply;
    struct error err;

    reply->last = connection->server->stopping || connection->cut_short || !connection->counted;
    http_connection_enter(connection, HTTP_REPLYING);
    if (!http_reply_queue(reply, connection->mhd)) {
        error_no_memory(&err);
        http_connection_refuse(connection, &err);
    }
}

static void on_headers(struct http_connection *connection, const char *method)
{
    struct http_request *request = connection->request;
    struct wrapping wrapping = {0};
    struct error err;

    note_headers(request, method);
    MHD_get_connection_values(connection->mhd, MHD_HEADER_KIND, note_wrapping, &wrapping);
    request->gzipped = wrapping.gzips > 0;
    http_connection_enter(connection, HTTP_BODY);
    if (admit(request, &wrapping, &err))
        return;
    http_request_set_error(request, &err);
    /* A reply this early closes the connection, so send one only to avoid reading a body. */
    connection->cut_short =
        declared_size(request) > 0 || header(request, "Transfer-Encoding") || wrapping.framings > 1;
    if (connection->cut_short)
        send_reply(connection);
}

static void on_body_bytes(struct http_connection *connection, const char *bytes, size_t size)
{
    struct error err;

    if (!http_request_append(connection->request, bytes, size, &err))
        http_connection_refuse(connection, &err);
}

/* Comes again when a suspended connection is resumed. */
static void on_body_end(struct http_connection *connection)
{
    struct http_request *request = connection->request;

    if (!request->reply.status) {
        request->with_route = true;
        request->head.route->serve(request, connection->server->settings.context);
    }
    if (request->reply.status) {
        send_reply(connection);
    } else {
        MHD_suspend_connection(connection->mhd);
        http_connection_enter(connection, HTTP_WORKING);
    }
}

static enum MHD_Result on_progress(void *server, struct MHD_Connection *mhd, const char *path,
                                   const char *method, const char *version, const char *bytes,
                                   size_t *size, void **state)
{
    struct http_connection *connection = connection_of(mhd);

    (void)server, (void)path, (void)version, (void)state;
    if (!connection || !connection->request)
        return MHD_NO;
    if (connection->phase == HTTP_HEADERS)
        on_headers(connection, method);
    else if (*size > 0)
        on_body_bytes(connection, bytes, *size);
    else
        on_body_end(connection);
    *size = 0;
    return connection->request ? MHD_YES : MHD_NO;
}

static void *on_request_line(void *server, const char *target, struct MHD_Connection *mhd)
{
    struct http_connection *connection = connection_of(mhd);
    struct error err;

    (void)server;
    if (!connection || connection->phase != HTTP_IDLE)
        return NULL;
    connection->request = http_request_new(connection, target, &err);
    if (connection->request)
        http_connection_enter(connection, HTTP_HEADERS);
    else
        http_connection_refuse(connection, &err);
    return NULL;
}

static void end_unanswered(struct http_connection *connection)
{
    struct error err;

    if (connection->phase == HTTP_CLOSING) {
        err = connection->request->error;
    } else if (connection->phase == HTTP_REPLYING || http_connection_hung_up(connection)) {
        error_set(&err, ERROR_CANCELLED, HTTP_CLIENT_LEFT);
    } else {
        /* libmicrohttpd has sent a refusal of its own. */
        error_set(&err, ERROR_INVALID, "the request is not valid HTTP or its headers are too long");
        connection->cut_short = true;
    }
    http_request_end(connection->request, &err);
}

static void on_request_end(void *server, struct MHD_Connection *mhd, void **state,
                           enum MHD_RequestTerminationCode code)
{
    struct http_connection *connection = connection_of(mhd);

    (void)server, (void)state;
    if (!connection || !connection->request)
        return;
    if (connection->phase == HTTP_REPLYING && code == MHD_REQUEST_TERMINATED_COMPLETED_OK) {
        http_request_end(connection->request, NULL);
        http_connection_enter(connection, HTTP_IDLE);
    } else {
        end_unanswered(connection);
    }
}

static struct http_connection *open_connection(struct http_server *server,
                                               struct MHD_Connection *mhd)
{
    int fd = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct error err;
    struct http_connection *connection = http_connection_new(server, mhd, fd, &err);

    if (!connection) {
        http_server_refuse(server, fd, &err);
        shutdown(fd, SHUT_RDWR);
        return NULL;
    }
    http_connection_count_in(connection);
    http_connection_enter(connection, HTTP_IDLE);
    return connection;
}

static void on_connection(void *server, struct MHD_Connection *mhd, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http_connection *connection = *context;

    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = open_connection(server, mhd);
    } else if (connection) {
        if (connection->request)
            end_unanswered(connection);
        http_connection_closed(connection);
    }
}

__attribute__((format(printf, 2, 0))) static void on_message(void *server, const char *format,
                                                             va_list arguments)
{
    char message[256];

    (void)server;
    vsnprintf(message, sizeof message, format, arguments);
    log_debug("libmicrohttpd: %.*s", (int)strcspn(message, "\n"), message);
}

/* Accepting, the connection limit and all deadlines are ours, so libmicrohttpd is given none. */
struct MHD_Daemon *http_callbacks_start(struct http_server *server)
{
    const unsigned flags =
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG;

    /* clang-format off */
    return MHD_start_daemon(flags, 0, NULL, NULL, on_progress, server,
                            MHD_OPTION_EXTERNAL_LOGGER, on_message, server,
                            MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
                            MHD_OPTION_URI_LOG_CALLBACK, on_request_line, server,
                            MHD_OPTION_NOTIFY_COMPLETED, on_request_end, server,
                            MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
                            MHD_OPTION_END);
    /* clang-format on */
}
