#include "manager_link.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/base/stop.h"
#include "syzencoder/base/terminal.h"
#include "syzencoder/remote/remote.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define LONGEST_REFUSAL MIB

/* What may end an address that was copied from a browser. Any other path is a proxy's. */
#define PAGES                                                                                      \
    "@(action|addcandidate|config|corpus|corpus.db|cover|coverprogs|crash|debuginput|file|"        \
    "filecover|filterpcs|funccover|input|jobs|log|metrics|modulecover|modules|prio|rawcover|"      \
    "rawcoverfiles|report|stats|subsystemcover|syscalls|vm|vms)"

static const double seconds_between_draws = 0.25;

bool manager_is_address(const char *input)
{
    return fnmatch("http?(s)://*", input, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* Leaves the address of the main page. */
static void cut_page(char *host)
{
    size_t end = strcspn(host, "?#");

    while (end > 0 && host[end - 1] == '/')
        end--;
    host[end] = '\0';

    char *slash = strrchr(host, '/');
    if (slash && fnmatch(PAGES, slash + 1, FNM_EXTMATCH) == 0)
        *slash = '\0';
}

bool manager_link_open(struct manager_link *link, const char *address, struct error *err)
{
    int scheme = (int)(strchr(address, '/') + 2 - address);
    const char *user = address + scheme, *host = remote_name(user);

    link->name = memory_format(err, "%.*s%s", scheme, address, host);
    if (!link->name)
        return false;
    cut_page(link->name + scheme);
    /* Otherwise a part of the password could be taken for the host. */
    if (host > user && user + strcspn(user, "/?#@") != host - 1)
        return error_set(err, ERROR_INVALID,
                         "write / ? # and @ in a password as %%2F %%3F %%23 and %%40");
    if (strcspn(host, "/?#:") == 0)
        return error_set(err, ERROR_INVALID, "the address has no host");
    link->shows_progress = terminal_is_capable(STDERR_FILENO);
    link->shown_at = clock_seconds();
    link->base = memory_format(err, "%.*s%s", (int)(host - address), address, link->name + scheme);
    return link->base && (link->client = client_new(err));
}

void manager_link_close(struct manager_link *link)
{
    manager_link_erase(link);
    client_free(link->client);
    free(link->name);
    free(link->base);
}

void manager_link_show(struct manager_link *link, const char *format, ...)
{
    char text[128], line[256];
    va_list arguments;

    if (!link->shows_progress || clock_seconds() - link->shown_at < seconds_between_draws)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "%s: %s", link->name, text);
    line[terminal_make_safe(line, strlen(line))] = '\0';
    terminal_redraw(line);
    link->shown_at = clock_seconds();
    link->is_shown = true;
}

void manager_link_erase(struct manager_link *link)
{
    if (link->is_shown)
        terminal_redraw("");
    link->is_shown = false;
}

static bool hold(struct transfer *transfer, const char *bytes, size_t size, struct error *err)
{
    struct manager_request *request = CONTAINER_OF(transfer, struct manager_request, transfer);

    request->received += size;
    buffer_append(&request->held, bytes, size);
    return buffer_check(&request->held, err);
}

bool manager_request_start(struct manager_request *request, struct manager_link *link,
                           const char *route, const char *query, long silent_seconds,
                           struct error *err)
{
    manager_request_release(request);

    char *url = memory_format(err, "%s%s%s", link->base, route, query);
    *request = (struct manager_request){
        link,
        {url, .silent_seconds = silent_seconds, .limit = LONGEST_REFUSAL, .take = hold},
        url,
        route,
        .started_at = clock_seconds(),
    };
    return url && client_start(link->client, &request->transfer, err);
}

void manager_request_release(struct manager_request *request)
{
    transfer_release(&request->transfer);
    buffer_release(&request->held);
    free(request->url);
    request->url = NULL;
}

/* Runs all the link's requests until this one holds `wanted` bytes, or has ended. */
static bool run(struct manager_request *request, size_t wanted, struct error *err)
{
    struct manager_link *link = request->link;
    double since = clock_seconds();
    bool is_quiet = false;

    for (int pause_ms = 0; !request->ended && request->held.size < wanted;
         pause_ms = STOP_POLL_MS) {
        struct transfer *ended = client_wait(link->client, pause_ms / 1e3);
        int waited = (int)(clock_seconds() - request->started_at);

        if (ended)
            CONTAINER_OF(ended, struct manager_request, transfer)->ended = true;
        if (!stop_check(link->stop, err))
            return false;
        if (!is_quiet && clock_seconds() - since >= seconds_between_draws) {
            is_quiet = true;
            manager_link_erase(link);
            if (link->lull && !link->lull->notify(link->lull->context, err))
                return false;
        }
        if (request->is_counted && request->received > 0)
            manager_link_show(link, "%.1f MB of %s", (double)request->received / 1e6,
                              request->route);
        else if (is_quiet)
            manager_link_show(link, "waiting for %s, %d:%02d", request->route, waited / 60,
                              waited % 60);
    }
    return true;
}

static bool check_transfer(const struct manager_request *request, struct error *err)
{
    const struct transfer *transfer = &request->transfer;

    if (transfer->failure.kind == ERROR_NONE)
        return true;
    *err = transfer->failure;
    if (err->kind == ERROR_MEMORY)
        return false;
    return error_prefix(err, transfer->status ? "%s was cut off" : "no manager answers %s",
                        request->route);
}

static bool refuse(const struct manager_request *request, struct error *err)
{
    const struct transfer *transfer = &request->transfer;
    const char *words = transfer->body.data ? transfer->body.data : "";

    if (transfer->status == 401)
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "%s answers HTTP 401: put the right USER:PASSWORD@ before the host",
                         request->route);
    if (transfer->location)
        return error_set(err, ERROR_INVALID, "%s redirects to %s: give the manager's own address",
                         request->route, transfer->location);
    /* A manager gives its reason in a line of plain text, and a proxy gives a page. */
    if (strncmp(transfer_header(transfer, "Content-Type"), "text/plain", 10) != 0)
        words = "";
    return error_set(err, ERROR_UNAVAILABLE, "%s answers HTTP %ld%s%s%.*s", request->route,
                     transfer->status,
                     transfer->status == 500 ? ", as a manager does while it starts" : "",
                     *words ? ": " : "", (int)strcspn(words, "\r\n"), words);
}

bool manager_request_await(struct manager_request *request, struct error *err)
{
    if (!run(request, 1, err) || (request->held.size == 0 && !check_transfer(request, err)))
        return false;

    /* A manager answers a route that it does not know with its main page. */
    const char *body = request->held.data ? request->held.data : "";
    if (request->transfer.status == 404 || body[strspn(body, " \t\r\n")] == '<')
        return error_set(err, ERROR_NOT_FOUND, "it has no %s", request->route);
    return request->transfer.status == 200 || refuse(request, err);
}

bool manager_request_says(const struct manager_request *request, const char *words)
{
    return request->transfer.body.data && strstr(request->transfer.body.data, words);
}

bool manager_request_finish(struct manager_request *request, size_t limit, struct error *err)
{
    return run(request, limit + 1, err) && check_transfer(request, err) &&
           (request->held.size <= limit ||
            error_set(err, ERROR_TOO_LARGE, "%s gives over %zu MiB", request->route, limit / MIB));
}

/* The client runs only once all that it brought is read, which bounds what is held. */
static size_t pull(void *context, void *out, size_t size, struct error *err)
{
    struct manager_request *request = context;

    if (request->taken == request->held.size) {
        buffer_truncate(&request->held, request->taken = 0);
        if (!run(request, 1, err))
            return 0;
    }
    size = min_size(size, request->held.size - request->taken);
    if (size == 0)
        check_transfer(request, err);
    else
        memcpy(out, request->held.data + request->taken, size);
    request->taken += size;
    return size;
}

bool manager_request_stream(struct manager_request *request, struct stream *stream,
                            struct error *err)
{
    stream_close(stream);
    return stream_open(stream, (struct feeder){-1, .pull = pull, request}, err);
}
