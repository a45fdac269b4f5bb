#include "syzencoder/remote/client.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/stop.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#define MOST_HEADER_BYTES (256 * KIB)

struct client {
    CURLM *multi;
    struct curl_slist *json_type;
    struct sigaction on_broken_pipe; /* the handler to restore */
};

const char *transfer_header(const struct transfer *transfer, const char *name)
{
    size_t length = strlen(name);

    for (size_t at = 0; at < transfer->headers.size;) {
        const char *line = transfer->headers.data + at;

        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
        at += strlen(line) + 1;
    }
    return "";
}

static bool keep(struct buffer *buffer, const char *bytes, size_t size, size_t limit,
                 struct error *err)
{
    if (buffer->size + size > limit)
        return error_set(err, ERROR_TOO_LARGE, "the reply has over %zu bytes", limit);
    buffer_append(buffer, bytes, size);
    return buffer_check(buffer, err);
}

static size_t on_header(char *line, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    size_t length = size;

    (void)one;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &transfer->status);
    while (length > 0 && isspace((unsigned char)line[length - 1]))
        length--;

    bool ok = keep(&transfer->headers, line, length, MOST_HEADER_BYTES, &transfer->failure) &&
              keep(&transfer->headers, "", 1, MOST_HEADER_BYTES, &transfer->failure);
    /* The real reply follows an interim one. */
    if (transfer->status < 200)
        buffer_truncate(&transfer->headers, 0);
    return ok ? size : 0;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;

    (void)one;
    if (!transfer->take || transfer->status / 100 != 2)
        return keep(&transfer->body, bytes, size, transfer->limit, &transfer->failure) ? size : 0;
    return transfer->take(transfer, bytes, size, &transfer->failure) ? size : 0;
}

/* Only the options that copy a string can fail. */
static bool configure(const struct client *client, struct transfer *transfer)
{
    const char *authorities = environment_certificates();
    CURL *curl = transfer->curl;
    char range[32];

    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)transfer->headers_only);
    curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, (long)transfer->closes);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, transfer->key ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)clock_milliseconds(transfer->timeout));
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, transfer->internet ? 30L : 10L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L); /* a long silence may be a dead host's */
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, transfer->silent_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)(transfer->silent_seconds > 0));
    if (transfer->json) {
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, client->json_type);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)transfer->json->size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, transfer->json->data);
    }
    snprintf(range, sizeof range, "%" PRId64 "-", transfer->offset);
    return !curl_easy_setopt(curl, CURLOPT_URL, transfer->url) &&
#if CURL_AT_LEAST_VERSION(7, 85, 0)
           !curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") &&
#else
           !curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)) &&
#endif
           !curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) &&
           !curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, transfer->deletes ? "DELETE" : NULL) &&
           !curl_easy_setopt(curl, CURLOPT_RANGE, transfer->offset > 0 ? range : NULL) &&
           !curl_easy_setopt(curl, CURLOPT_PROXY, transfer->internet ? NULL : "") &&
           !curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, transfer->key) &&
           !curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, transfer->socket_path) &&
           !(authorities && curl_easy_setopt(curl, CURLOPT_CAINFO, authorities));
}

void transfer_release(struct transfer *transfer)
{
    curl_multi_remove_handle(transfer->multi, transfer->curl);
    curl_easy_cleanup(transfer->curl);
    buffer_release(&transfer->headers);
    buffer_release(&transfer->body);
    transfer->curl = NULL;
    transfer->location = NULL;
    transfer->status = transfer->retry_after = 0;
    transfer->failure.kind = ERROR_NONE;
}

bool client_start(struct client *client, struct transfer *transfer, struct error *err)
{
    transfer->multi = client->multi;
    transfer->curl = curl_easy_init();
    return (transfer->curl && configure(client, transfer) &&
            curl_multi_add_handle(client->multi, transfer->curl) == CURLM_OK) ||
           error_no_memory(err);
}

static enum error_kind kind_of_failure(CURLcode code)
{
    switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return ERROR_UNAVAILABLE;
    case CURLE_URL_MALFORMAT:
        return ERROR_INVALID;
    case CURLE_OUT_OF_MEMORY:
        return ERROR_MEMORY;
    default:
        return ERROR_SYSTEM;
    }
}

static void finish(struct transfer *transfer, CURLcode code)
{
    const char *detail = transfer->detail;
    /* libcurl quotes a proxy's address, password and all, if it cannot read it. */
    bool detailed = transfer->internet && *detail && !strstr(detail, "Unsupported proxy");
    curl_off_t retry_after = 0;

    curl_easy_getinfo(transfer->curl, CURLINFO_REDIRECT_URL, &transfer->location);
    curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &retry_after);
    transfer->retry_after = retry_after;
    if (code != CURLE_OK && transfer->failure.kind == ERROR_NONE)
        error_set(&transfer->failure, kind_of_failure(code), "%s",
                  detailed ? detail : curl_easy_strerror(code));
}

struct transfer *client_wait(struct client *client, double seconds)
{
    char *transfer = NULL;
    int count;

    curl_multi_perform(client->multi, &count);

    const CURLMsg *ending = curl_multi_info_read(client->multi, &count);
    if (ending) {
        curl_easy_getinfo(ending->easy_handle, CURLINFO_PRIVATE, &transfer);
        finish((void *)transfer, ending->data.result);
    } else {
        curl_multi_poll(client->multi, NULL, 0,
                        (int)clock_earliest(clock_milliseconds(seconds), INT_MAX), NULL);
    }
    return (void *)transfer;
}

void client_wake(struct client *client)
{
    curl_multi_wakeup(client->multi);
}

bool client_run(struct client *client, struct transfer *transfer, const atomic_bool *stop,
                struct error *err)
{
    if (!client_start(client, transfer, err))
        return false;
    while (stop_check(stop, &transfer->failure) && !client_wait(client, STOP_POLL_MS / 1e3))
        continue;
    if (transfer->failure.kind != ERROR_NONE)
        *err = transfer->failure;
    return transfer->failure.kind == ERROR_NONE;
}

struct client *client_new(struct error *err)
{
    struct client *client = memory_new(1, sizeof *client, err);

    if (!client)
        return NULL;
    /* Some TLS libraries raise it on a dropped connection. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, &client->on_broken_pipe);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK && (client->multi = curl_multi_init()) &&
        (client->json_type = curl_slist_append(NULL, "Content-Type: application/json")))
        return client;
    client_free(client);
    error_no_memory(err);
    return NULL;
}

void client_free(struct client *client)
{
    if (!client)
        return;
    curl_multi_cleanup(client->multi);
    curl_slist_free_all(client->json_type);
    sigaction(SIGPIPE, &client->on_broken_pipe, NULL);
    free(client);
}

static bool same_part(CURLU *a, CURLU *b, CURLUPart part)
{
    char *one = NULL, *other = NULL;
    bool same = curl_url_get(a, part, &one, 0) == CURLUE_OK &&
                curl_url_get(b, part, &other, 0) == CURLUE_OK && strcasecmp(one, other) == 0;

    curl_free(one);
    curl_free(other);
    return same;
}

bool url_may_share_key(const char *from, const char *to)
{
    CURLU *a = curl_url(), *b = curl_url();
    bool may = a && b && curl_url_set(a, CURLUPART_URL, from, CURLU_GUESS_SCHEME) == CURLUE_OK &&
               curl_url_set(b, CURLUPART_URL, to, CURLU_GUESS_SCHEME) == CURLUE_OK &&
               same_part(a, b, CURLUPART_HOST) &&
               (same_part(a, b, CURLUPART_SCHEME) || strncasecmp(to, "https:", 6) == 0);

    curl_url_cleanup(a);
    curl_url_cleanup(b);
    return may;
}
