#include "syzencoder/remote/remote.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/remote/client.h"

#include <stdlib.h>
#include <string.h>

#define LARGEST_REPLY (1024 * MIB)

enum { SILENT_SECONDS = 120 };

static const struct json_limits reply_limits = {.depth = 16, .values = 1000000};

struct remote {
    struct client *client;
    char *address, *key;
    double timeout;
    const atomic_bool *stop;
    char *base; /* a URL with no slash at its end */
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

const char *remote_name(const char *address)
{
    const char *at = after_prefix(address, "unix:") ? NULL : strrchr(address, '@');

    return at ? at + 1 : address;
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
        error_set(err, ERROR_INVALID, "expected HOST:PORT, unix:PATH or a URL, not '%s'",
                  remote_name(address));
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(wildcards); i++) {
        const char *port = after_prefix(address, wildcards[i][0]);

        if (port)
            return memory_format(err, "http://%s:%s", wildcards[i][1], port);
    }
    return memory_format(err, "http://%s", address);
}

struct remote *remote_new(const struct remote_settings *settings, struct error *err)
{
    struct remote *remote = memory_new(1, sizeof *remote, err);

    if (remote && (remote->base = base_of(settings->address, err)) &&
        (remote->address = memory_format(err, "%s", settings->address)) &&
        (!settings->key || (remote->key = memory_format(err, "%s", settings->key))) &&
        (remote->client = client_new(err))) {
        remote->timeout = settings->timeout;
        remote->stop = settings->stop;
        return remote;
    }
    remote_free(remote);
    return NULL;
}

void remote_free(struct remote *remote)
{
    if (!remote)
        return;
    client_free(remote->client);
    free(remote->address);
    free(remote->key);
    free(remote->base);
    free(remote);
}

static enum error_kind kind_of_status(long status)
{
    static const struct {
        long status;
        enum error_kind kind;
    } kinds[] = {
        {400, ERROR_INVALID},     {401, ERROR_UNAUTHENTICATED}, {403, ERROR_FORBIDDEN},
        {404, ERROR_NOT_FOUND},   {413, ERROR_TOO_LARGE},       {429, ERROR_BUSY},
        {502, ERROR_UNAVAILABLE}, {503, ERROR_UNAVAILABLE},     {504, ERROR_UNAVAILABLE},
    };

    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (kinds[i].status == status)
            return kinds[i].kind;
    return ERROR_SYSTEM;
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

static bool ask(struct remote *remote, const char *path, const struct buffer *json, bool deletes,
                struct buffer *reply, struct error *err)
{
    char *url = memory_format(err, "%s%s", remote->base, path);
    struct transfer transfer = {
        .url = url,
        .socket_path = after_prefix(remote->address, "unix:"),
        .key = remote->key,
        .json = json,
        .deletes = deletes,
        .timeout = remote->timeout,
        .silent_seconds = remote->timeout > 0 ? 0 : SILENT_SECONDS,
        .limit = LARGEST_REPLY,
    };
    bool answered = url && client_run(remote->client, &transfer, remote->stop, err);

    remote->status = answered ? transfer.status : 0;
    buffer_release(reply);
    *reply = transfer.body;
    transfer.body = (struct buffer){0};
    transfer_release(&transfer);
    free(url);
    return answered && (remote->status == 200 || report_refusal(remote->status, reply, err));
}

bool remote_request(struct remote *remote, const char *path, const struct buffer *json,
                    struct buffer *reply, struct error *err)
{
    return ask(remote, path, json, false, reply, err);
}

bool remote_delete(struct remote *remote, const char *path, struct error *err)
{
    struct buffer reply = {0};
    bool ok = ask(remote, path, NULL, true, &reply, err);

    buffer_release(&reply);
    return ok;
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
