#include "download.h"

#include <stdlib.h>

static int64_t read_size(const struct transfer *reply, const char *name)
{
    const char *text = transfer_header(reply, name);
    size_t digits = strspn(text, "0123456789");

    return digits > 0 && digits <= 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

/* As in: W/"CHECKSUM" */
static bool read_etag(struct hub_file *file, const struct transfer *reply, const char *name)
{
    const char *text = transfer_header(reply, name);
    char etag[sizeof file->checksum + 1];

    text += strspn(text, "W/\"");
    snprintf(etag, sizeof etag, "%.*s", (int)strcspn(text, "\""), text);
    if (!hub_is_hash(etag, HUB_SHA1_DIGITS) && !hub_is_hash(etag, HUB_SHA256_DIGITS))
        return false;
    memcpy(file->checksum, etag, strlen(etag) + 1);
    return true;
}

void hub_headers_describe(struct hub_file *file, const struct transfer *reply, bool redirected)
{
    const char *commit = transfer_header(reply, "X-Repo-Commit");
    bool names_commit = hub_is_hash(commit, HUB_SHA1_DIGITS), is_file = reply->status == 200;

    if (names_commit)
        memcpy(file->commit, commit, sizeof file->commit);
    /* The storage behind a redirect has ETags of its own, which look like checksums and are not. */
    if (!read_etag(file, reply, "X-Linked-Etag") && is_file && (names_commit || !redirected))
        read_etag(file, reply, "ETag");
    if (file->size < 0)
        file->size = read_size(reply, "X-Linked-Size");
    if (file->size < 0 && is_file)
        file->size = read_size(reply, "Content-Length");
}

bool hub_headers_delimit_body(const struct transfer *reply)
{
    return strncmp(reply->headers.data, "HTTP/1", strlen("HTTP/1")) != 0 ||
           read_size(reply, "Content-Length") >= 0 || *transfer_header(reply, "Transfer-Encoding");
}

int64_t hub_headers_pause(const struct transfer *reply)
{
    /* As in: "resolvers";r=0;t=8 */
    const char *reset = strstr(transfer_header(reply, "RateLimit"), ";t=");

    if (reply->status == 429 && reset)
        return (int64_t)(strtoull(reset + strlen(";t="), NULL, 10) % INT32_MAX) + 1;
    return reply->retry_after;
}
