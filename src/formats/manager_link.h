/* Requests to a manager, whose replies are read as they come, and the progress on a terminal. */
#pragma once

#include "stream.h"

#include "syzencoder/remote/client.h"

struct manager_link {
    char *name; /* the main page's address, with no password and no last slash */
    char *base; /* the same with the password */
    struct client *client;
    const atomic_bool *stop;        /* may be NULL */
    const struct reader_lull *lull; /* may be NULL */
    bool shows_progress, is_shown;
    double shown_at;
};

/* A zeroed struct is idle. */
struct manager_request {
    struct manager_link *link;
    struct transfer transfer;
    char *url;
    const char *route;
    struct buffer held; /* of a good reply's body */
    size_t taken;       /* of that */
    uint64_t received;
    double started_at;
    bool ended;
    bool is_counted; /* its bytes are the progress, as it brings no programs yet */
};

/* Set `stop` and `lull` first. It does not connect yet. Close it after a failure too. */
bool manager_link_open(struct manager_link *link, const char *address, struct error *err);
void manager_link_close(struct manager_link *link);

/* Draws a line after the manager's name, if the last is old enough. */
void manager_link_show(struct manager_link *link, const char *format, ...) PRINTF_LIKE(2);
void manager_link_erase(struct manager_link *link);

/* Abandons any earlier request. `route` must last. With 0 seconds, a silence may be of any length.
 */
bool manager_request_start(struct manager_request *request, struct manager_link *link,
                           const char *route, const char *query, long silent_seconds,
                           struct error *err);

/* Waits for the reply to begin. A route that the manager lacks is ERROR_NOT_FOUND. */
bool manager_request_await(struct manager_request *request, struct error *err);

/* Whether the manager refused it with these words. */
bool manager_request_says(const struct manager_request *request, const char *words);

/* Waits for the rest of the reply, which is then `held`. */
bool manager_request_finish(struct manager_request *request, size_t limit, struct error *err);

/* Reads the reply through `stream`, which is closed first and must not outlive the request. */
bool manager_request_stream(struct manager_request *request, struct stream *stream,
                            struct error *err);

void manager_request_release(struct manager_request *request);
