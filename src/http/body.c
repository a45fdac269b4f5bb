/*
 * What a body is wrapped in: gzip, or a form. libmicrohttpd's post processor needs the connection,
 * which only the loop's thread may touch, so forms are read here.
 */
#include "internal.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_FORMAT = 16 + MAX_WBITS, LONGEST_BOUNDARY = 70 };

static bool inflate_all(z_stream *stream, const struct buffer *body, size_t limit,
                        struct buffer *out, struct error *err)
{
    const Bytef *end = (const Bytef *)body->data + body->size;
    Bytef chunk[64 * KIB];
    int status = Z_OK;

    /* Several members in a row are one file. */
    for (stream->next_in = (const Bytef *)body->data;
         status != Z_STREAM_END || stream->next_in < end;) {
        if (status == Z_STREAM_END)
            inflateReset(stream);
        stream->avail_in = (uInt)min_size((size_t)(end - stream->next_in), MIB);
        stream->next_out = chunk;
        stream->avail_out = sizeof chunk;
        status = inflate(stream, Z_NO_FLUSH);
        buffer_append(out, chunk, sizeof chunk - stream->avail_out);
        if (status == Z_MEM_ERROR || out->failed)
            return error_no_memory(err);
        if (status != Z_OK && status != Z_STREAM_END)
            return error_set(err, ERROR_INVALID, "the body is not valid gzip: %s",
                             stream->msg ? stream->msg : "it is cut short");
        if (out->size > limit)
            return error_set(err, ERROR_TOO_LARGE, "the decoded body is larger than %zu bytes",
                             limit);
    }
    return true;
}

const struct buffer *http_request_decode(const struct http_request *request, struct buffer *scratch,
                                         struct error *err)
{
    const struct buffer *body = http_request_body(request);
    z_stream stream = {0};

    if (!request->gzipped || body->size == 0)
        return body;

    bool ok = inflateInit2(&stream, GZIP_FORMAT) == Z_OK
                  ? inflate_all(&stream, body, http_request_body_limit(request), scratch, err)
                  : error_no_memory(err);
    inflateEnd(&stream);
    return ok ? scratch : NULL;
}

/* The field's name among a part's headers, cut out in place, or NULL. */
static const char *part_name(char *headers)
{
    char *line = strcasestr(headers, "\r\nContent-Disposition:");

    for (char *at = line; at && (at = strchr(at, ';'));) {
        at += strspn(at, "; \t");
        if (strncasecmp(at, "name=", strlen("name=")) == 0) {
            at += strlen("name=");
            at += *at == '"';
            return strsep(&at, "\";\r");
        }
    }
    return NULL;
}

/* The first line that starts with two hyphens is the boundary, so the header is not needed. */
static bool read_multipart(char *text, size_t size, http_form_visitor *visit, void *data,
                           struct error *err)
{
    char delimiter[sizeof "\r\n--" + LONGEST_BOUNDARY] = "\r\n";
    const char *end = text + size;
    char *at = strncmp(text, "--", 2) == 0 ? text : strstr(text, "\r\n--");

    if (at) {
        at += strspn(at, "\r\n");

        size_t length = min_size(strcspn(at, "\r\n"), strlen("--") + LONGEST_BOUNDARY);
        strncat(delimiter, at, length);
        at += length;
    }
    while (at && strncmp(at, "--", 2) != 0) {
        char *next = memmem(at, (size_t)(end - at), delimiter, strlen(delimiter));
        char *blank = next ? memmem(at, (size_t)(next - at), "\r\n\r\n", 4) : NULL;

        if (!blank)
            return error_set(err, ERROR_INVALID, "the form is malformed or cut short");
        *blank = *next = '\0';

        const char *name = part_name(at), *value = blank + 4;
        if (!name)
            return error_set(err, ERROR_INVALID, "a part of the form has no name");
        if (!visit(data, name, value, (size_t)(next - value), err))
            return false;
        at = next + strlen(delimiter);
    }
    return at || error_set(err, ERROR_INVALID, "the form has no boundary");
}

bool http_form_read(enum http_body_type type, const char *body, size_t size,
                    http_form_visitor *visit, void *data, struct error *err)
{
    if (type == HTTP_TYPE_URLENCODED && memchr(body, '\0', size))
        return error_set(err, ERROR_INVALID, "the form holds a NUL that is not escaped");

    char *text = memory_copy(body, size, err);
    bool ok = text && (type == HTTP_TYPE_MULTIPART ? read_multipart(text, size, visit, data, err)
                                                   : http_read_urlencoded(text, visit, data, err));
    free(text);
    return ok;
}
