#include "client.h"

#include "environment.h"
#include "progress.h"
#include "syzencoder/base/clock.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/memory.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    RETRIES = 5,
    STALL_SECONDS = 30,
    LONGEST_PAUSE_SECONDS = 301,
    STOP_POLL_MS = 50,
    MOST_REDIRECTS = 10
};

struct hub_client {
    CURLM *multi; /* curl_easy_perform() would see the stop flag only once a second */
    CURL *curl;
    struct hub_token token;
    const atomic_bool *stop;
    struct sigaction on_broken_pipe; /* the handler to restore */
    char curl_message[CURL_ERROR_SIZE];
};

/* One request and its reply. A transient failure is ERROR_UNAVAILABLE. */
struct attempt {
    const struct hub_file *file;
    struct hub_partial *partial; /* NULL to ask for headers alone */
    struct hub_headers headers;
    struct hub_progress progress;
    bool satisfied; /* we ended the transfer, as the headers were enough */
    bool failed;    /* we ended the transfer, and set `err` */
    struct error *err;
};

bool hub_check_stop(const atomic_bool *stop, struct error *err)
{
    return !stop || !*stop || error_set(err, ERROR_CANCELLED, "interrupted");
}

bool hub_sleep(double seconds, const atomic_bool *stop, struct error *err)
{
    double end = clock_seconds() + seconds;

    while (hub_check_stop(stop, err)) {
        if (clock_seconds() >= end)
            return true;
        poll(NULL, 0, STOP_POLL_MS);
    }
    return false;
}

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
    /* Such a redirect describes the file in full, and its target may be signed for GET alone. */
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

static bool status_has_file(long status)
{
    return status == 200 || status == 206;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    struct attempt *attempt = context;

    (void)one;
    /* libcurl says where a redirect leads only once it has ended. */
    if (attempt->headers.reply.status / 100 == 3)
        return size;
    attempt->satisfied = !attempt->partial || !status_has_file(attempt->headers.reply.status);
    attempt->failed = !attempt->satisfied && !take_body(attempt, bytes, size);
    return attempt->satisfied || attempt->failed ? 0 : size;
}

static bool fail_for_access(const struct hub_client *client, const struct attempt *attempt)
{
    const struct hub_reply *reply = &attempt->headers.reply;
    const struct hub_token *token = &client->token;
    bool gated = strcmp(reply->error_code, "GatedRepo") == 0;
    struct error *err = attempt->err;
    long status = reply->status;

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

static bool explain_status(const struct hub_client *client, const struct attempt *attempt)
{
    const struct hub_reply *reply = &attempt->headers.reply;
    const struct hub_file *file = attempt->file;
    struct error *err = attempt->err;
    long status = reply->status;

    if (strcmp(reply->error_code, "RevisionNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no revision '%s'", file->revision);
    if (strcmp(reply->error_code, "EntryNotFound") == 0)
        return error_set(err, ERROR_NOT_FOUND, "the model has no such file");
    if (status == 401 || status == 403 || status == 404)
        return fail_for_access(client, attempt);

    bool transient = status == 408 || status == 429 || status / 100 == 5;
    return error_set(err, transient ? ERROR_UNAVAILABLE : ERROR_SYSTEM, "the hub answers HTTP %ld",
                     status);
}

static bool fail_with_status(const struct hub_client *client, const struct attempt *attempt)
{
    const char *words = attempt->headers.reply.error_message;

    explain_status(client, attempt);
    return *words && error_prefix(attempt->err, "the hub says \"%s\"", words);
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

static bool attempt_succeeded(const struct hub_client *client, const struct attempt *attempt,
                              CURLcode code)
{
    long status = attempt->headers.reply.status;

    if (attempt->failed)
        return false;
    if (code != CURLE_OK && !attempt->satisfied)
        return error_set(attempt->err, kind_of_failure(code), "%s",
                         *client->curl_message ? client->curl_message : curl_easy_strerror(code));
    /* 416 means that we already have the whole file. */
    if (attempt->partial)
        return status_has_file(status) || (status == 416 && attempt->partial->size > 0) ||
               fail_with_status(client, attempt);
    return status == 200 || attempt->satisfied || fail_with_status(client, attempt);
}

static bool client_perform(struct hub_client *client, CURLcode *code, struct error *err)
{
    CURLMcode status = curl_multi_add_handle(client->multi, client->curl);
    int running = 1;

    while (status == CURLM_OK && running && hub_check_stop(client->stop, err)) {
        status = curl_multi_perform(client->multi, &running);
        if (status == CURLM_OK && running)
            status = curl_multi_poll(client->multi, NULL, 0, STOP_POLL_MS, NULL);
    }

    const CURLMsg *ending = curl_multi_info_read(client->multi, &running);
    if (ending)
        *code = ending->data.result;
    else if (status != CURLM_OK)
        error_set(err, ERROR_SYSTEM, "%s", curl_multi_strerror(status));
    curl_multi_remove_handle(client->multi, client->curl);
    return ending != NULL;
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

/* The token goes to any port of the hub's host, but not from TLS into the clear. */
static bool may_have_token(const char *url, const char *hub_url)
{
    CURLU *place = curl_url(), *hub = curl_url();
    bool may = place && hub &&
               curl_url_set(place, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == CURLUE_OK &&
               curl_url_set(hub, CURLUPART_URL, hub_url, CURLU_GUESS_SCHEME) == CURLUE_OK &&
               same_part(place, hub, CURLUPART_HOST) &&
               (same_part(place, hub, CURLUPART_SCHEME) || strncasecmp(url, "https:", 6) == 0);

    curl_url_cleanup(place);
    curl_url_cleanup(hub);
    return may;
}

static bool client_aim(struct hub_client *client, const char *url, const char *hub_url,
                       struct error *err)
{
    const char *token = may_have_token(url, hub_url) ? client->token.text : NULL;
    CURL *curl = client->curl;

    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    return (curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token) == CURLE_OK &&
            curl_easy_setopt(curl, CURLOPT_URL, url) == CURLE_OK) ||
           error_no_memory(err);
}

/* Redirects are ours to follow, as libcurl keeps the token from another port of the same host. */
static bool client_follow(struct hub_client *client, const char *hub_url, CURLcode *code,
                          struct error *err)
{
    const char *url = hub_url;

    for (int redirects = 0; url; redirects++) {
        if (redirects > MOST_REDIRECTS)
            return error_set(err, ERROR_SYSTEM, "the hub redirects over %d times", MOST_REDIRECTS);
        if (!client_aim(client, url, hub_url, err) || !client_perform(client, code, err))
            return false;
        url = NULL;
        if (*code == CURLE_OK)
            curl_easy_getinfo(client->curl, CURLINFO_REDIRECT_URL, &url);
    }
    return true;
}

static bool attempt_run(struct hub_client *client, const char *url, struct attempt *attempt)
{
    struct hub_partial *partial = attempt->partial;
    CURLcode code = CURLE_OK;
    char range[32];

    /* Only a checksum can show that a resumed download matches its earlier part. */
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

    bool ok =
        client_follow(client, url, &code, attempt->err) && attempt_succeeded(client, attempt, code);
    hub_progress_end(&attempt->progress);
    return ok;
}

static char *url_of(const struct hub_client *client, const struct hub_file *file, struct error *err)
{
    const char *endpoint = environment_get("HF_ENDPOINT", "https://huggingface.co");
    const char *slash = endpoint[strlen(endpoint) - 1] == '/' ? "" : "/";
    char *revision = curl_easy_escape(client->curl, file->revision, 0);
    char *url = revision ? memory_format(err, "%s%s%s/resolve/%s/%s", endpoint, slash, file->model,
                                         revision, file->name)
                         : NULL;

    curl_free(revision);
    if (!url)
        error_no_memory(err);
    return url;
}

static bool client_back_off(struct hub_client *client, const struct attempt *attempt, int failures)
{
    const struct hub_reply *reply = &attempt->headers.reply;
    curl_off_t asked = 0;

    curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &asked);
    if (reply->status == 429 && reply->reset_seconds >= 0)
        asked = reply->reset_seconds + 1;
    if (asked > LONGEST_PAUSE_SECONDS)
        asked = LONGEST_PAUSE_SECONDS;

    double seconds = asked > 0 ? (double)asked : 0.125 * (1 << failures);
    log_warning("%s: %s; trying again in %g s", attempt->file->name, attempt->err->message,
                seconds);
    return hub_sleep(seconds, client->stop, attempt->err);
}

static bool client_request(struct hub_client *client, const struct hub_file *file,
                           struct hub_partial *partial, struct attempt *attempt, struct error *err)
{
    int64_t furthest = partial ? partial->size : 0;
    char *url = url_of(client, file, err);
    bool ok = false;

    for (int failures = 0; url; failures++) {
        *attempt = (struct attempt){.file = file, .partial = partial, .err = err};
        ok = attempt_run(client, url, attempt);
        /* Failures do not count while the download makes progress. */
        if (partial && partial->size > furthest) {
            furthest = partial->size;
            failures = 0;
        }
        if (ok || err->kind != ERROR_UNAVAILABLE || failures == RETRIES ||
            !client_back_off(client, attempt, failures))
            break;
    }
    free(url);
    return ok;
}

bool hub_client_describe(struct hub_client *client, struct hub_file *file, struct error *err)
{
    struct attempt last = {0};

    if (!client_request(client, file, NULL, &last, err)) {
        file->absent = last.headers.reply.status == 404;
        return false;
    }
    hub_headers_describe(&last.headers, file);
    return true;
}

bool hub_client_fetch(struct hub_client *client, const struct hub_file *file,
                      struct hub_partial *partial, struct error *err)
{
    struct attempt last;

    return client_request(client, file, partial, &last, err);
}

static CURLcode allow_only_http(CURL *curl)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    return curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
}

static bool client_configure(struct hub_client *client, struct error *err)
{
    const char *authorities = environment_certificates();
    CURL *curl = client->curl;

    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->curl_message);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    if (allow_only_http(curl) != CURLE_OK ||
        curl_easy_setopt(curl, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION) != CURLE_OK ||
        (authorities && curl_easy_setopt(curl, CURLOPT_CAINFO, authorities) != CURLE_OK))
        return error_set(err, ERROR_SYSTEM, "cannot set up libcurl");
    return hub_find_token(&client->token, err);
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
    if ((client->multi || error_no_memory(err)) && client_configure(client, err))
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
    free(client->token.text);
    free(client);
}
