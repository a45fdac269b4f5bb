#include "internal.h"

#include "syzencoder/base/json.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define CONTENT_SECURITY_POLICY                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self'; "                                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

enum { MOST_HEADERS = 8 };

#define STATUS_LINE_START "HTTP/1.1 "

/* Clients script against these names. */
static const struct {
    unsigned status;
    const char *type;
    const char *code;
} errors[] = {
    [ERROR_NONE] = {500, "server_error", "internal_error"},
    [ERROR_INVALID] = {400, "invalid_request_error", "invalid_request"},
    [ERROR_UNAUTHENTICATED] = {401, "authentication_error", "invalid_api_key"},
    [ERROR_FORBIDDEN] = {403, "permission_error", "forbidden"},
    [ERROR_NOT_FOUND] = {404, "not_found_error", "not_found"},
    [ERROR_WRONG_METHOD] = {405, "invalid_request_error", "method_not_allowed"},
    [ERROR_TOO_SLOW] = {408, "invalid_request_error", "request_timeout"},
    [ERROR_TOO_LARGE] = {413, "invalid_request_error", "too_large"},
    [ERROR_BUSY] = {429, "rate_limit_error", "overloaded"},
    [ERROR_UNAVAILABLE] = {503, "server_error", "unavailable"},
    [ERROR_DEADLINE] = {504, "server_error", "deadline_exceeded"},
    [ERROR_CANCELLED] = {HTTP_STATUS_CLIENT_LEFT, "invalid_request_error", "cancelled"},
    [ERROR_MEMORY] = {500, "server_error", "out_of_memory"},
    [ERROR_SYSTEM] = {500, "server_error", "internal_error"},
    [ERROR_ENCODING] = {415, "invalid_request_error", "unsupported_encoding"},
};

static const char out_of_memory[] =
    "{\"error\":{\"message\":\"out of memory\",\"type\":\"server_error\",\"param\":null,"
    "\"code\":\"out_of_memory\"}}\n";

unsigned http_status_of(enum error_kind kind)
{
    return errors[kind].status;
}

void http_reply_set(struct http_reply *reply, const char *content_type, struct buffer *body)
{
    reply->status = MHD_HTTP_OK;
    snprintf(reply->content_type, sizeof reply->content_type, "%s", content_type);
    buffer_release(&reply->body);
    reply->body = *body;
    *body = (struct buffer){0};
}

static json_t *describe_error(const struct error *err)
{
    json_t *message = json_lossy_string(err->message, strlen(err->message));
    json_t *param = err->param[0] ? json_lossy_string(err->param, strlen(err->param)) : json_null();

    return json_pack("{s:{s:o,s:s,s:o,s:s}}", "error", "message", message, "type",
                     errors[err->kind].type, "param", param, "code", errors[err->kind].code);
}

void http_reply_set_error(struct http_reply *reply, const struct error *err)
{
    struct buffer body = {0};
    unsigned status = http_status_of(err->kind);

    if (reply->write_error)
        status = reply->write_error(&body, err, status);
    else
        json_write(&body, describe_error(err));
    buffer_puts(&body, "\n");
    http_reply_set(reply, "application/json", &body);
    reply->status = reply->body.failed ? http_status_of(ERROR_MEMORY) : status;
}

static struct iovec body_of(const struct http_reply *reply)
{
    if (reply->body.failed)
        return (struct iovec){(void *)out_of_memory, sizeof out_of_memory - 1};
    return (struct iovec){reply->body.data, reply->body.size};
}

static size_t list_headers(struct http_header out[MOST_HEADERS], const struct http_reply *reply)
{
    size_t count = 0;

    out[count++] = (struct http_header){"Content-Type", reply->content_type};
    out[count++] = (struct http_header){"X-Content-Type-Options", "nosniff"};
    out[count++] = (struct http_header){"X-Request-Id", reply->request_id};
    if (reply->last)
        out[count++] = (struct http_header){"Connection", "close"};
    if (reply->status == MHD_HTTP_UNAUTHORIZED)
        out[count++] = (struct http_header){"WWW-Authenticate", "Bearer"};
    if (reply->status == MHD_HTTP_METHOD_NOT_ALLOWED && reply->allow[0])
        out[count++] = (struct http_header){"Allow", reply->allow};
    if (reply->status == MHD_HTTP_UNSUPPORTED_MEDIA_TYPE)
        out[count++] = (struct http_header){"Accept-Encoding", "gzip"};
    if (reply->status == MHD_HTTP_OK && reply->extra.name)
        out[count++] = reply->extra;
    if (reply->status < MHD_HTTP_BAD_REQUEST && reply->etag[0])
        out[count++] = (struct http_header){"ETag", reply->etag};
    if (reply->status == MHD_HTTP_TOO_MANY_REQUESTS ||
        reply->status == MHD_HTTP_SERVICE_UNAVAILABLE)
        out[count++] = (struct http_header){"Retry-After", "1"};
    if (strncasecmp(reply->content_type, "text/html", strlen("text/html")) == 0)
        out[count++] = (struct http_header){"Content-Security-Policy", CONTENT_SECURITY_POLICY};
    return count;
}

bool http_reply_queue(const struct http_reply *reply, struct MHD_Connection *mhd)
{
    struct http_header headers[MOST_HEADERS];
    size_t count = list_headers(headers, reply);
    struct iovec body = body_of(reply);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(body.iov_len, body.iov_base, MHD_RESPMEM_PERSISTENT);

    if (!response)
        return false;

    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = MHD_add_response_header(response, headers[i].name, headers[i].value) == MHD_YES;
    ok = ok && MHD_queue_response(mhd, reply->status, response) == MHD_YES;
    MHD_destroy_response(response);
    return ok;
}

bool http_reply_probe(struct http_reply *reply, int fd)
{
    reply->sent += send(fd, &STATUS_LINE_START[reply->sent], 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
    return reply->sent < strlen(STATUS_LINE_START);
}

bool http_reply_write_raw(struct http_reply *reply, int fd)
{
    struct http_header headers[MOST_HEADERS];
    size_t count = list_headers(headers, reply);
    struct iovec body = body_of(reply);
    char head[2 * KIB]; /* twice what the longest values of all the headers add up to */

    int used = sprintf(head, STATUS_LINE_START "%u %s\r\n", reply->status,
                       MHD_get_reason_phrase_for(reply->status));
    for (size_t i = 0; i < count; i++)
        used += sprintf(head + used, "%s: %s\r\n", headers[i].name, headers[i].value);
    used += sprintf(head + used, "Content-Length: %zu\r\n\r\n", body.iov_len);

    struct iovec parts[] = {{head, (size_t)used},
                            {body.iov_base, reply->headers_only ? 0 : body.iov_len}};
    size_t total = parts[0].iov_len + parts[1].iov_len;

    for (size_t i = 0, left = reply->sent; i < COUNT_OF(parts); i++) {
        size_t skipped = min_size(left, parts[i].iov_len);

        parts[i] = (struct iovec){(char *)parts[i].iov_base + skipped, parts[i].iov_len - skipped};
        left -= skipped;
    }

    ssize_t put = sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)},
                          MSG_NOSIGNAL | MSG_DONTWAIT);
    if (put < 0)
        return false;
    reply->sent += (size_t)put;
    errno = EAGAIN;
    return reply->sent == total;
}
