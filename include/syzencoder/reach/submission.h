/* Sends examples to a daemon that learns. Coverage becomes labels here, so little is sent. */
#pragma once

#include "syzencoder/formats/reader.h"
#include "syzencoder/reach/labels.h"
#include "syzencoder/remote/remote.h"

enum { SUBMISSION_BATCH = 512 };

/* Zero it, and set the first group, and any waypoints. */
struct submission {
    struct remote *remote;
    const char *path; /* the classifier's */
    bool replace;
    double wait; /* seconds to keep trying a daemon that is busy */
    const atomic_bool *stop;
    struct labeller labeller;

    size_t accepted, added, positives, total;
    struct error failure; /* of a request; nothing is sent after one */

    json_t *status; /* holds the waypoints' names, if they are the daemon's */
    bool has_answered;
    struct buffer batch; /* the examples not yet sent, as JSON; each starts with a comma */
    size_t starts[SUBMISSION_BATCH + 1];
    size_t count;
    double gathering_since;
    size_t halvings; /* of a request's size, since the daemon found one too large */
};

/* Sends a batch when it is full or a second old. */
bool submission_add(struct submission *submission, const struct reader_item *item,
                    struct error *err);

/* Sends what is left. A failure is in `failure`. */
bool submission_flush(struct submission *submission);

void submission_release(struct submission *submission);
