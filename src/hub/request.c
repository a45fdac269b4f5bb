#include "download.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/stop.h"

#include <inttypes.h>
#include <math.h>

enum { RETRIES = 5, SILENT_SECONDS = 30, LONGEST_PAUSE_SECONDS = 301, MOST_REDIRECTS = 10 };

static bool take_body(struct transfer *transfer, const char *bytes, size_t size, struct error *err)
{
    struct download *download = CONTAINER_OF(transfer, struct download, transfer);
    struct blob *blob = &download->blob;
    int64_t promised = download->file.size;

    if (!*download->file.checksum && promised < 0 && !hub_headers_delimit_body(transfer))
        return error_set(err, ERROR_INVALID,
                         "the hub gives neither a checksum nor a length to check it by");
    /* A server may ignore the range and send everything. */
    if (transfer->status == 200 && transfer->offset > 0) {
        transfer->offset = 0;
        if (!blob_empty(blob, err))
            return false;
    }
    if (promised >= 0 && blob->size + (int64_t)size > promised)
        return error_set(err, ERROR_INVALID,
                         "the hub sends more than the %" PRId64 " bytes that it promised",
                         promised);
    if (!file_write(blob->fd, blob->path, bytes, size, err))
        return false;
    blob->size += (int64_t)size;
    progress_update(download);
    return true;
}

static bool explain_status(const struct download *download, struct error *err)
{
    const char *code = transfer_header(&download->transfer, "X-Error-Code");
    bool gated = strcmp(code, "GatedRepo") == 0;
    long status = download->transfer.status;
    bool transient = status == 408 || status == 429 || status / 100 == 5;

    if (strcmp(code, "RevisionNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no revision '%s'",
                         download->revision);
    if (strcmp(code, "EntryNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no such file");
    if (status != 401 && status != 403 && status != 404)
        return error_set(err, transient ? ERROR_UNAVAILABLE : ERROR_SYSTEM,
                         "the hub answers HTTP %ld", status);
    if (download->token && status == 401)
        return error_set(err, ERROR_FORBIDDEN,
                         "the hub refuses the token in %s (HTTP 401); replace it, or remove it if "
                         "the model is public",
                         download->token_source);
    if (gated)
        return error_set(err, ERROR_FORBIDDEN,
                         "a gated model needs HF_TOKEN (HTTP %ld), and the token's owner must "
                         "accept its terms on its page on the hub",
                         status);
    if (status == 403)
        return error_set(err, ERROR_FORBIDDEN, "the hub refuses access (HTTP 403); %s",
                         download->token ? "check the token's permissions, and accept any terms"
                                         : "it may need HF_TOKEN");
    return error_set(err, ERROR_NOT_FOUND,
                     "not found on the hub (HTTP %ld), nor as a folder here; check the name and "
                     "revision, and for a private model HF_TOKEN",
                     status);
}

static bool check_status(const struct download *download, struct error *err)
{
    const char *words = transfer_header(&download->transfer, "X-Error-Message");
    long status = download->transfer.status;

    /* To a range, 416 means that we already have the whole file. */
    if (status == 200 || (download->transfer.offset > 0 && (status == 206 || status == 416)))
        return true;
    explain_status(download, err);
    return *words && error_prefix(err, "the hub says \"%.200s\"", words);
}

/* Redirects are ours to follow, as libcurl keeps the token from another port of the same host. */
static bool try_once(struct download *download, const char *url, struct error *err)
{
    struct transfer *transfer = &download->transfer;
    bool describes = transfer->headers_only;

    /* Only a checksum can show that a resumed download matches its earlier part. */
    if (!describes && !*download->file.checksum && !blob_empty(&download->blob, err))
        return false;
    transfer->offset = describes ? 0 : download->blob.size;
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        char *place = memory_format(err, "%s", redirects > 0 ? transfer->location : url);

        transfer_release(transfer);
        transfer->url = place;
        transfer->key = place && url_may_share_key(url, place) ? download->token : NULL;

        bool answered = place && client_run(download->client, transfer, download->stop, err);
        progress_end(download);
        free(place);
        if (!answered)
            return false;
        if (describes)
            hub_headers_describe(&download->file, transfer, redirects > 0);
        if (!transfer->location)
            return check_status(download, err);
        /* This redirect describes the file in full, and its target may be signed for GET alone. */
        if (describes && *download->file.checksum)
            return true;
    }
    return error_set(err, ERROR_SYSTEM, "the hub redirects over %d times", MOST_REDIRECTS);
}

static bool back_off(const struct download *download, int failures, struct error *err)
{
    double asked = (double)hub_headers_pause(&download->transfer);
    double seconds = asked > 0 ? fmin(asked, LONGEST_PAUSE_SECONDS) : 0.125 * (1 << failures);

    log_warning("%s: %s; trying again in %g s", download->file.name, err->message, seconds);
    return stop_sleep(seconds, download->stop, err);
}

/* Of the characters that a revision may have, only the slash needs escaping. */
static bool write_url(struct buffer *url, const struct download *download, struct error *err)
{
    const char *endpoint = environment_get("HF_ENDPOINT", "https://huggingface.co");

    buffer_printf(url, "%s%s%s/resolve/", endpoint,
                  endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", download->snapshot->model);
    for (const char *c = download->revision; *c; c++)
        buffer_puts(url, *c == '/' ? "%2F" : (char[]){*c, '\0'});
    buffer_printf(url, "/%s", download->file.name);
    return buffer_check(url, err);
}

bool hub_request(struct download *download, enum hub_wish wish, struct error *err)
{
    int64_t furthest = download->blob.size;
    struct buffer url = {0};
    bool ok = write_url(&url, download, err);

    download->transfer = (struct transfer){.headers_only = wish == HUB_DESCRIBE_FILE,
                                           .silent_seconds = SILENT_SECONDS,
                                           .internet = true,
                                           .limit = 16 * MIB,
                                           .take = take_body};
    for (int failures = 0; ok && !try_once(download, url.data, err); failures++) {
        /* Failures do not count while the download makes progress. */
        if (download->blob.size > furthest) {
            furthest = download->blob.size;
            failures = 0;
        }
        ok = err->kind == ERROR_UNAVAILABLE && failures < RETRIES &&
             back_off(download, failures, err);
    }
    download->file.absent = wish == HUB_DESCRIBE_FILE && download->transfer.status == 404;
    transfer_release(&download->transfer);
    buffer_release(&url);
    return ok;
}
