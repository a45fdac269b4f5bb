#include "syzencoder/remote/remote.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_REPLY (1024 * MIB)

enum { CONNECT_SECONDS = 10, SILENT_SECONDS = 120 };

static const struct json_limits reply_limits = {.depth = 16, .values = 1000000};

struct remote {
    CURL *curl;
    struct curl_slist *headers;
    char *base; /* a URL with no slash at its end */
    const atomic_bool *stop;
    long status;
};

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static bool ends_with_port(const char *address)
{
    const char *colon = strrchr(address, ':');

    if (!colon || colon[1 + strspn(colon + 1, "0123456789")])
        return false;

    long port = strtol(colon + 1, NULL, 10);
    return port >= 1 && port <= 65535;
}

static char *base_of(const char *address, struct error *err)
{
    static const char *const wildcards[][2] = {
        {":", "127.0.0.1"}, {"*:", "127.0.0.1"}, {"0.0.0.0:", "127.0.0.1"}, {"[::]:", "[::1]"}};
    const char *socket_path = after_prefix(address, "unix:");
    size_t length = strlen(address);

    if (socket_path && *socket_path)
        return memory_format(err, "http://localhost");
    if (after_prefix(address, "http://") || after_prefix(address, "https://"))
        return memory_copy(address, length - (address[length - 1] == '/'), err);
    if (strchr(address, '/') || !ends_with_port(address)) {
        error_set(err, ERROR_INVALID, "expected HOST:PORT, unix:PATH or a URL, not '%s'", address);
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(wildcards); i++) {
        const char *port = after_prefix(address, wildcards[i][0]);

        if (port)
            return memory_format(err, "http://%s:%s", wildcards[i][1], port);
    }
    return memory_format(err, "http://%s", address);
}

static size_t take_bytes(char *bytes, size_t one, size_t size, void *data)
{
    struct buffer *reply = data;

    (void)one;
    if (size > LARGEST_REPLY - reply->size)
        return 0;
    buffer_append(reply, bytes, size);
    return reply->failed ? 0 : size;
}

static int should_stop(void *data, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    const struct remote *remote = data;

    (void)to_get, (void)got, (void)to_send, (void)sent;
    return *remote->stop;
}

static bool configure(struct remote *remote, const struct remote_settings *settings)
{
    const char *authorities = environment_certificates();
    CURL *curl = remote->curl;

    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_stop);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, remote);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, (long)!settings->stop);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, remote->headers);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, settings->key ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(settings->timeout * 1000));
    if (settings->timeout == 0) {
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
        curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    }

    /* A proxy from the environment would answer for itself, or reach its own loopback. */
    return !curl_easy_setopt(curl, CURLOPT_PROXY, "") &&
           !curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings->key) &&
           !curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH,
                             after_prefix(settings->address, "unix:")) &&
           !(authorities && curl_easy_setopt(curl, CURLOPT_CAINFO, authorities));
}

struct remote *remote_new(const struct remote_settings *settings, struct error *err)
{
    struct remote *remote = memory_new(1, sizeof *remote, err);

    if (remote && (remote->base = base_of(settings->address, err))) {
        remote->stop = settings->stop;
        remote->curl = curl_easy_init();
        remote->headers = curl_slist_append(NULL, "Content-Type: application/json");
        if (remote->curl && remote->headers && configure(remote, settings))
            return remote;
        error_no_memory(err);
    }
    remote_free(remote);
    return NULL;
}

void remote_free(struct remote *remote)
{
    if (!remote)
        return;
    curl_easy_cleanup(remote->curl);
    curl_slist_free_all(remote->headers);
    free(remote->base);
    free(remote);
}

static enum error_kind kind_of_status(long status)
{
    switch (status) {
    case 400:
        return ERROR_INVALID;
    case 401:
        return ERROR_UNAUTHENTICATED;
    case 403:
        return ERROR_FORBIDDEN;
    case 404:
        return ERROR_NOT_FOUND;
    case 413:
        return ERROR_TOO_LARGE;
    case 429:
        return ERROR_BUSY;
    case 502:
    case 503:
    case 504:
        return ERROR_UNAVAILABLE;
    default:
        return ERROR_SYSTEM;
    }
}

static bool report_refusal(long status, const struct buffer *reply, struct error *err)
{
    json_t *root = reply->data ? json_parse(reply->data, reply->size, &reply_limits, 0, err) : NULL;
    const char *message =
        json_string_value(json_object_get(json_object_get(root, "error"), "message"));

    error_set(err, kind_of_status(status), "the daemon answers HTTP %ld%s%s", status,
              message ? ": " : "", message ? message : "");
    json_decref(root);
    return false;
}

static bool report_failure(CURLcode code, struct error *err)
{
    if (code == CURLE_WRITE_ERROR)
        return error_set(err, ERROR_TOO_LARGE, "the reply has over %zu bytes", LARGEST_REPLY);
    if (code == CURLE_ABORTED_BY_CALLBACK)
        return error_set(err, ERROR_CANCELLED, "interrupted");
    return error_set(err, code == CURLE_URL_MALFORMAT ? ERROR_INVALID : ERROR_UNAVAILABLE, "%s",
                     curl_easy_strerror(code));
}

bool remote_request(struct remote *remote, const char *path, const struct buffer *json,
                    struct buffer *reply, struct error *err)
{
    CURL *curl = remote->curl;
    char *url = memory_format(err, "%s%s", remote->base, path);
    bool named = url && curl_easy_setopt(curl, CURLOPT_URL, url) == CURLE_OK;

    free(url);
    remote->status = 0;
    buffer_truncate(reply, 0);
    if (!named)
        return error_no_memory(err);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    if (json) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)json->size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, json->data);
    } else {
        curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    }

    CURLcode code = curl_easy_perform(curl);
    if (!buffer_check(reply, err))
        return false;
    if (code != CURLE_OK)
        return report_failure(code, err);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &remote->status);
    return remote->status == 200 || report_refusal(remote->status, reply, err);
}

json_t *remote_request_json(struct remote *remote, const char *path, const struct buffer *json,
                            struct error *err)
{
    struct buffer reply = {0};
    json_t *root = NULL;

    if (remote_request(remote, path, json, &reply, err)) {
        root = json_parse(reply.data ? reply.data : "", reply.size, &reply_limits, 0, err);
        if (root ? !json_is_object(root) : err->kind != ERROR_MEMORY) {
            json_decref(root);
            root = NULL;
            error_set(err, ERROR_SYSTEM, "the reply to %s is not a daemon's", path);
        }
    }
    buffer_release(&reply);
    return root;
}

long remote_status(const struct remote *remote)
{
    return remote->status;
}
