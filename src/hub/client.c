#include "client.h"

#include "headers.h"
#include "progress.h"
#include "stop.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { RETRIES = 5, STALL_SECONDS = 30, LONGEST_PAUSE_SECONDS = 60 };

struct hub_client {
    CURLM *multi; /* curl_easy_perform() would see the stop flag only once a second */
    CURL *curl;
    const atomic_bool *stop;
    struct sigaction on_broken_pipe; /* as it was before */
    char curl_message[CURL_ERROR_SIZE];
};

/* One request and its reply. A failure that may pass is ERROR_UNAVAILABLE. */
struct attempt {
    const struct hub_file *file;
    struct hub_partial *partial; /* NULL to ask for headers alone */
    struct hub_headers headers;
    struct hub_progress progress;
    bool satisfied; /* we hung up, knowing enough */
    bool failed;    /* we hung up, and set `err` */
    struct error *err;
};

bool hub_partial_empty(struct hub_partial *partial, struct error *err)
{
    partial->size = 0;
    return ftruncate(partial->fd, 0) == 0 ||
           error_from_errno(err, "cannot write %s", partial->path);
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    struct attempt *attempt = context;
    const struct hub_headers *headers = &attempt->headers;
    bool is_last = size > 0 && (*line == '\r' || *line == '\n');

    (void)one;
    hub_headers_add(&attempt->headers, line, size);
    /* Such a redirect has said it all, and its target may be signed for GET alone. */
    attempt->satisfied =
        is_last && !attempt->partial && headers->reply.status / 100 == 3 && *headers->linked_etag;
    return attempt->satisfied ? 0 : size;
}

static bool begin_body(struct attempt *attempt)
{
    const struct hub_reply *reply = &attempt->headers.reply;
    const struct hub_file *file = attempt->file;

    if (!*file->checksum && file->size < 0 && !reply->delimited)
        return error_set(attempt->err, ERROR_INVALID,
                         "the hub gives neither a checksum nor a length to check it by");
    /* A server may ignore the range and send everything. */
    if (reply->status == 200 && !hub_partial_empty(attempt->partial, attempt->err))
        return false;
    hub_progress_start(&attempt->progress, file->name, attempt->partial->size, file->size);
    return true;
}

static bool take_body(struct attempt *attempt, const char *bytes, size_t size)
{
    struct hub_partial *partial = attempt->partial;
    int64_t promised = attempt->file->size;

    if (!attempt->progress.name && !begin_body(attempt))
        return false;
    if (promised >= 0 && partial->size + (int64_t)size > promised)
        return error_set(attempt->err, ERROR_INVALID,
                         "the hub sends more than the %" PRId64 " bytes that it promised",
                         promised);
    if (!file_write(partial->fd, partial->path, bytes, size, attempt->err))
        return false;
    partial->size += (int64_t)size;
    hub_progress_update(&attempt->progress, partial->size);
    return true;
}

static bool brings_file(long status)
{
    return status == 200 || status == 206;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    struct attempt *attempt = context;

    (void)one;
    attempt->satisfied = !attempt->partial || !brings_file(attempt->headers.reply.status);
    attempt->failed = !attempt->satisfied && !take_body(attempt, bytes, size);
    return attempt->satisfied || attempt->failed ? 0 : size;
}

static bool refusal(const struct attempt *attempt)
{
    const struct hub_reply *reply = &attempt->headers.reply;
    const struct hub_file *file = attempt->file;
    struct error *err = attempt->err;
    long status = reply->status;

    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no revision '%s'", file->revision);
    if (strcmp(reply->error_code, "EntryNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no such file");
    if (status == 403 || strcmp(reply->error_code, "GatedRepo") == 0)
        return error_set(err, ERROR_FORBIDDEN,
                         "the hub refuses access (HTTP %ld); a gated model needs HF_TOKEN", status);
    if (status == 401 || status == 404)
        return error_set(
            err, ERROR_NOT_FOUND,
            "not found on the hub (HTTP %ld), nor as a folder here; check the name and "
            "revision, and for a private model HF_TOKEN",
            status);

    bool may_pass = status == 408 || status == 429 || status / 100 == 5;
    return error_set(err, may_pass ? ERROR_UNAVAILABLE : ERROR_SYSTEM, "the hub answers HTTP %ld",
                     status);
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
    case CURLE_OUT_OF_MEMORY:
        return ERROR_MEMORY;
    default:
        return ERROR_SYSTEM;
    }
}

static bool judge(const struct hub_client *client, const struct attempt *attempt, CURLcode code)
{
    long status = attempt->headers.reply.status;

    if (attempt->failed)
        return false;
    if (code != CURLE_OK && !attempt->satisfied)
        return error_set(attempt->err, kind_of_failure(code), "%s",
                         *client->curl_message ? client->curl_message : curl_easy_strerror(code));
    /* 416 says that nothing lies past what we have. */
    if (attempt->partial)
        return brings_file(status) || (status == 416 && attempt->partial->size > 0) ||
               refusal(attempt);
    return status == 200 || attempt->satisfied || refusal(attempt);
}

static bool perform(struct hub_client *client, CURLcode *code, struct error *err)
{
    CURLMcode status = curl_multi_add_handle(client->multi, client->curl);
    int running = 1;

    while (status == CURLM_OK && running && hub_may_go_on(client->stop, err)) {
        status = curl_multi_perform(client->multi, &running);
        if (status == CURLM_OK && running)
            status = curl_multi_poll(client->multi, NULL, 0, HUB_STOP_POLL_MS, NULL);
    }

    const CURLMsg *ending = curl_multi_info_read(client->multi, &running);
    if (ending)
        *code = ending->data.result;
    else if (status != CURLM_OK)
        error_set(err, ERROR_SYSTEM, "%s", curl_multi_strerror(status));
    curl_multi_remove_handle(client->multi, client->curl);
    return ending != NULL;
}

static bool make_attempt(struct hub_client *client, struct attempt *attempt)
{
    struct hub_partial *partial = attempt->partial;
    CURLcode code = CURLE_OK;
    char range[32];

    /* Only a checksum can show that two pieces belong together. */
    if (partial && !*attempt->file->checksum && !hub_partial_empty(partial, attempt->err))
        return false;

    int64_t offset = partial ? partial->size : 0;
    snprintf(range, sizeof range, "%" PRId64 "-", offset);
    if (curl_easy_setopt(client->curl, CURLOPT_RANGE, offset > 0 ? range : NULL) != CURLE_OK)
        return error_no_memory(attempt->err);
    curl_easy_setopt(client->curl, partial ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(client->curl, CURLOPT_HEADERDATA, attempt);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, attempt);
    hub_headers_init(&attempt->headers);
    *client->curl_message = '\0';

    bool ok = perform(client, &code, attempt->err) && judge(client, attempt, code);
    hub_progress_end(&attempt->progress);
    return ok;
}

static bool aim_at(struct hub_client *client, const struct hub_file *file, struct error *err)
{
    const char *endpoint = environment_get("HF_ENDPOINT", "https://huggingface.co");
    const char *slash = endpoint[strlen(endpoint) - 1] == '/' ? "" : "/";
    char *revision = curl_easy_escape(client->curl, file->revision, 0);
    char *url = revision ? memory_format(err, "%s%s%s/resolve/%s/%s", endpoint, slash, file->model,
                                         revision, file->name)
                         : NULL;
    bool ok = url && curl_easy_setopt(client->curl, CURLOPT_URL, url) == CURLE_OK;

    free(url);
    curl_free(revision);
    return ok || error_no_memory(err);
}

static bool pause_after(struct hub_client *client, const struct attempt *attempt, int failures)
{
    curl_off_t asked = 0;

    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked);
    if (asked > LONGEST_PAUSE_SECONDS)
        asked = LONGEST_PAUSE_SECONDS;

    double seconds = asked > 0 ? (double)asked : 0.125 * (1 << failures);
    log_warning("%s: %s; trying again in %g s", attempt->file->name, attempt->err->message,
                seconds);
    return hub_pause(seconds, client->stop, attempt->err);
}

static bool request(struct hub_client *client, const struct hub_file *file,
                    struct hub_partial *partial, struct attempt *attempt, struct error *err)
{
    int64_t furthest = partial ? partial->size : 0;

    if (!aim_at(client, file, err))
        return false;
    for (int failures = 0;; failures++) {
        *attempt = (struct attempt){.file = file, .partial = partial, .err = err};
        if (make_attempt(client, attempt))
            return true;
        /* A bad line is borne for as long as the download gets further. */
        if (partial && partial->size > furthest) {
            furthest = partial->size;
            failures = 0;
        }
        if (err->kind != ERROR_UNAVAILABLE || failures == RETRIES ||
            !pause_after(client, attempt, failures))
            return false;
    }
}

bool hub_client_describe(struct hub_client *client, struct hub_file *file, struct error *err)
{
    struct attempt last;

    if (!request(client, file, NULL, &last, err))
        return false;
    hub_headers_describe(&last.headers, file);
    return true;
}

bool hub_client_fetch(struct hub_client *client, const struct hub_file *file,
                      struct hub_partial *partial, struct error *err)
{
    struct attempt last;

    return request(client, file, partial, &last, err);
}

/* libcurl keeps the token from any other host that a redirect names. */
static bool set_token(CURL *curl, struct error *err)
{
    const char *text = environment_get("HF_TOKEN", "");
    size_t length = 0;

    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, " \r\n")])
        return error_set(err, ERROR_INVALID, "HF_TOKEN holds a character that no token has");
    if (length == 0)
        return true;

    char *token = memory_copy(text, length, err);
    bool ok = token && curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token) == CURLE_OK &&
              curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER) == CURLE_OK;
    free(token);
    return ok || error_no_memory(err);
}

static CURLcode allow_only_http(CURL *curl)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
}

static bool configure(struct hub_client *client, struct error *err)
{
    const char *authorities = environment_certificates();
    CURL *curl = client->curl;

    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->curl_message);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (allow_only_http(curl) != CURLE_OK ||
        curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) != CURLE_OK ||
        (authorities && curl_easy_setopt(curl, CURLOPT_CAINFO, authorities) != CURLE_OK))
        return error_set(err, ERROR_SYSTEM, "cannot set up libcurl");
    return set_token(curl, err);
}

struct hub_client *hub_client_new(const atomic_bool *stop, struct error *err)
{
    struct hub_client *client = memory_new(1, sizeof *client, err);

    if (!client)
        return NULL;
    client->stop = stop;
    /* Some TLS libraries raise it on a dropped connection, which should only cause a retry. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, &client->on_broken_pipe);
    client->curl = curl_easy_init(); /* first, because it starts the library */
    client->multi = client->curl ? curl_multi_init() : NULL;
    if ((client->multi || error_no_memory(err)) && configure(client, err))
        return client;
    hub_client_free(client);
    return NULL;
}

void hub_client_free(struct hub_client *client)
{
    if (!client)
        return;
    curl_easy_cleanup(client->curl);
    curl_multi_cleanup(client->multi);
    sigaction(SIGPIPE, &client->on_broken_pipe, NULL);
    free(client);
}
