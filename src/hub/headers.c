#include "headers.h"

#include "syzencoder/base/macros.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

void hub_headers_init(struct hub_headers *headers)
{
    *headers =
        (struct hub_headers){.reply.length = -1, .reply.reset_seconds = -1, .linked_size = -1};
}

static void begin_reply(struct hub_headers *headers, const char *version, const char *status)
{
    headers->redirected |= headers->reply.status / 100 == 3;
    headers->reply = (struct hub_reply){
        .status = strtol(status, NULL, 10),
        .delimited = *version != '1',
        .length = -1,
        .reset_seconds = -1,
    };
}

static int64_t parse_size(const char *text)
{
    size_t digits = strspn(text, "0123456789");

    return digits > 0 && digits <= 18 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

static void parse_etag(char out[HUB_SHA256_DIGITS + 1], char *text)
{
    if (strncmp(text, "W/", 2) == 0)
        text += 2;
    text += *text == '"';
    text[strcspn(text, "\"")] = '\0';
    if (hub_is_hash(text, HUB_SHA1_DIGITS) || hub_is_hash(text, HUB_SHA256_DIGITS))
        memcpy(out, text, strlen(text) + 1);
}

/* As in: "resolvers";r=0;t=8 */
static int64_t parse_reset(char *text)
{
    for (char *rest, *word = strtok_r(text, ";, ", &rest); word;
         word = strtok_r(NULL, ";, ", &rest)) {
        if (strncmp(word, "t=", 2) == 0)
            return parse_size(word + 2);
    }
    return -1;
}

static void take_header(struct hub_headers *headers, const char *name, char *value)
{
    struct hub_reply *reply = &headers->reply;

    if (strcasecmp(name, "X-Repo-Commit") == 0 && hub_is_hash(value, HUB_SHA1_DIGITS)) {
        memcpy(headers->commit, value, sizeof headers->commit);
        reply->names_commit = true;
    } else if (strcasecmp(name, "X-Linked-Etag") == 0) {
        parse_etag(headers->linked_etag, value);
    } else if (strcasecmp(name, "X-Linked-Size") == 0) {
        headers->linked_size = parse_size(value);
    } else if (strcasecmp(name, "ETag") == 0) {
        parse_etag(reply->etag, value);
    } else if (strcasecmp(name, "Content-Length") == 0) {
        reply->length = parse_size(value);
        reply->delimited |= reply->length >= 0;
    } else if (strcasecmp(name, "Transfer-Encoding") == 0) {
        reply->delimited = true;
    } else if (strcasecmp(name, "X-Error-Code") == 0) {
        snprintf(reply->error_code, sizeof reply->error_code, "%s", value);
    } else if (strcasecmp(name, "X-Error-Message") == 0) {
        snprintf(reply->error_message, sizeof reply->error_message, "%s", value);
    } else if (strcasecmp(name, "RateLimit") == 0) {
        reply->reset_seconds = parse_reset(value);
    }
}

void hub_headers_add(struct hub_headers *headers, const char *line, size_t size)
{
    char text[256] = ""; /* more than any header that matters */
    char *rest;

    memcpy(text, line, min_size(size, sizeof text - 1));

    const char *name = strtok_r(text, ": ", &rest);
    char *value = name ? strtok_r(NULL, "\r\n", &rest) : NULL;
    if (!value)
        return;
    value += strspn(value, " \t");
    for (char *end = strchr(value, '\0'); end > value && strchr(" \t", end[-1]);)
        *--end = '\0';
    if (strncmp(name, "HTTP/", strlen("HTTP/")) == 0)
        begin_reply(headers, name + strlen("HTTP/"), value);
    else
        take_header(headers, name, value);
}

void hub_headers_describe(const struct hub_headers *headers, struct hub_file *file)
{
    const struct hub_reply *reply = &headers->reply;
    /* The storage behind a redirect has ETags of its own, which look like checksums and are not. */
    bool from_hub = !headers->redirected || reply->names_commit;
    const char *checksum = *headers->linked_etag ? headers->linked_etag
                           : from_hub            ? reply->etag
                                                 : "";

    snprintf(file->checksum, sizeof file->checksum, "%s", checksum);
    memcpy(file->commit, headers->commit, sizeof file->commit);
    file->size = headers->linked_size;
    if (file->size < 0 && reply->status == 200)
        file->size = reply->length;
}
