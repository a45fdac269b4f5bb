#include "client.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/stop.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

enum { RETRIES = 5, SILENT_SECONDS = 30, LONGEST_PAUSE_SECONDS = 301, MOST_REDIRECTS = 10 };

struct request {
    struct transfer transfer; /* the latest */
    struct hub_file *file;
    struct hub_partial *partial; /* NULL to ask for headers alone */
};

bool hub_partial_empty(struct hub_partial *partial, struct error *err)
{
    partial->size = 0;
    return ftruncate(partial->fd, 0) == 0 ||
           error_from_errno(err, "cannot write %s", partial->path);
}

static bool take_body(struct transfer *transfer, const char *bytes, size_t size, struct error *err)
{
    const struct request *request = CONTAINER_OF(transfer, struct request, transfer);
    struct hub_partial *partial = request->partial;
    int64_t promised = request->file->size;

    if (!*request->file->checksum && promised < 0 && !hub_headers_delimit_body(transfer))
        return error_set(err, ERROR_INVALID,
                         "the hub gives neither a checksum nor a length to check it by");
    /* A server may ignore the range and send everything. */
    if (transfer->status == 200 && transfer->offset > 0) {
        transfer->offset = 0;
        if (!hub_partial_empty(partial, err))
            return false;
    }
    if (promised >= 0 && partial->size + (int64_t)size > promised)
        return error_set(err, ERROR_INVALID,
                         "the hub sends more than the %" PRId64 " bytes that it promised",
                         promised);
    if (!file_write(partial->fd, partial->path, bytes, size, err))
        return false;
    partial->size += (int64_t)size;
    return true;
}

static bool explain_status(const struct request *request, const struct hub_token *token,
                           struct error *err)
{
    const char *code = transfer_header(&request->transfer, "X-Error-Code");
    bool gated = strcmp(code, "GatedRepo") == 0;
    long status = request->transfer.status;
    bool transient = status == 408 || status == 429 || status / 100 == 5;

    if (strcmp(code, "RevisionNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no revision '%s'",
                         request->file->revision);
    if (strcmp(code, "EntryNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no such file");
    if (status != 401 && status != 403 && status != 404)
        return error_set(err, transient ? ERROR_UNAVAILABLE : ERROR_SYSTEM,
                         "the hub answers HTTP %ld", status);
    if (token->text && status == 401)
        return error_set(err, ERROR_FORBIDDEN,
                         "the hub refuses the token in %s (HTTP 401); replace it, or remove it if "
                         "the model is public",
                         token->source);
    if (gated && token->text)
        return error_set(err, ERROR_FORBIDDEN,
                         "the model is gated (HTTP %ld); accept its terms on its page on the hub, "
                         "as the owner of the token in %s",
                         status, token->source);
    if (gated)
        return error_set(err, ERROR_FORBIDDEN,
                         "a gated model needs HF_TOKEN (HTTP %ld), of an account that has accepted "
                         "its terms",
                         status);
    if (status == 403)
        return error_set(err, ERROR_FORBIDDEN, "the hub refuses access (HTTP 403); %s",
                         token->text ? "check the token's permissions, and accept any terms"
                                     : "it may need HF_TOKEN");
    return error_set(err, ERROR_NOT_FOUND,
                     "not found on the hub (HTTP %ld), nor as a folder here; check the name and "
                     "revision, and for a private model HF_TOKEN",
                     status);
}

static bool check_status(const struct request *request, const struct hub_token *token,
                         struct error *err)
{
    const char *words = transfer_header(&request->transfer, "X-Error-Message");
    long status = request->transfer.status;

    /* To a range, 416 means that we already have the whole file. */
    if (status == 200 || (request->transfer.offset > 0 && (status == 206 || status == 416)))
        return true;
    explain_status(request, token, err);
    return *words && error_prefix(err, "the hub says \"%.200s\"", words);
}

/* Redirects are ours to follow, as libcurl keeps the token from another port of the same host. */
static bool try_once(struct hub_client *client, struct request *request, const char *url,
                     struct error *err)
{
    struct transfer *transfer = &request->transfer;
    struct hub_file *file = request->file;

    /* Only a checksum can show that a resumed download matches its earlier part. */
    if (request->partial && !*file->checksum && !hub_partial_empty(request->partial, err))
        return false;
    transfer->offset = request->partial ? request->partial->size : 0;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        char *place = memory_format(err, "%s", redirects > 0 ? transfer->location : url);

        transfer_release(transfer);
        transfer->url = place;
        transfer->key = place && url_may_share_key(url, place) ? client->token.text : NULL;

        bool answered = place && client_run(client->http, transfer, client->stop, err);
        free(place);
        if (!answered)
            return false;
        if (!request->partial)
            hub_headers_describe(file, transfer, redirects > 0);
        if (!transfer->location)
            return check_status(request, &client->token, err);
        /* This redirect describes the file in full, and its target may be signed for GET alone. */
        if (!request->partial && *file->checksum)
            return true;
    }
    return error_set(err, ERROR_SYSTEM, "the hub redirects over %d times", MOST_REDIRECTS);
}

static bool back_off(const struct hub_client *client, const struct request *request, int failures,
                     struct error *err)
{
    double asked = (double)hub_headers_pause(&request->transfer);
    double seconds = asked > 0 ? fmin(asked, LONGEST_PAUSE_SECONDS) : 0.125 * (1 << failures);

    log_warning("%s: %s; trying again in %g s", request->file->name, err->message, seconds);
    return stop_sleep(seconds, client->stop, err);
}

/* Of the characters that a revision may have, only the slash needs escaping. */
static bool write_url(struct buffer *url, const struct hub_file *file, struct error *err)
{
    const char *endpoint = environment_get("HF_ENDPOINT", "https://huggingface.co");

    buffer_printf(url, "%s%s%s/resolve/", endpoint,
                  endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", file->model);
    for (const char *c = file->revision; *c; c++)
        buffer_puts(url, *c == '/' ? "%2F" : (char[]){*c, '\0'});
    buffer_printf(url, "/%s", file->name);
    return buffer_check(url, err);
}

bool hub_client_request(struct hub_client *client, struct hub_file *file,
                        struct hub_partial *partial, struct error *err)
{
    struct request request = {
        .transfer = {.headers_only = !partial,
                     .silent_seconds = SILENT_SECONDS,
                     .internet = true,
                     .limit = 16 * MIB,
                     .progress_name = file->name,
                     .take = take_body},
        .file = file,
        .partial = partial,
    };
    int64_t furthest = partial ? partial->size : 0;
    struct buffer url = {0};
    bool ok = write_url(&url, file, err);

    for (int failures = 0; ok && !try_once(client, &request, url.data, err); failures++) {
        /* Failures do not count while the download makes progress. */
        if (partial && partial->size > furthest) {
            furthest = partial->size;
            failures = 0;
        }
        ok = err->kind == ERROR_UNAVAILABLE && failures < RETRIES &&
             back_off(client, &request, failures, err);
    }
    file->absent = !partial && request.transfer.status == 404;
    transfer_release(&request.transfer);
    buffer_release(&url);
    return ok;
}
