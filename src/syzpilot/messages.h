/*
 * What a fuzzer sends, decoded and checked, and the replies. A struct that is read into starts
 * zeroed, and needs releasing after a failure too.
 */
#pragma once

#include "tasks.h"

#include "syzencoder/online/online.h"

/* Fills the names and wishes in `task`. Sets `other_host` if `host_ip` is not the task's host. */
bool registration_read(struct task_record *task, bool *other_host, const struct buffer *json,
                       struct error *err);

struct training_batch {
    void *decoded; /* NULL if the message is no batch at all, and so has no id to answer with */
    int64_t id;
    struct digest digest;
    size_t waypoints;
    size_t learnt; /* the waypoints that a classifier gets: those, or two groups of them */
    struct online_example *examples; /* [count] */
    size_t count;
};

/* More waypoints than a classifier can have are learnt as the shallow and the deep half. */
static inline bool waypoints_are_grouped(size_t waypoints)
{
    return waypoints > REACH_MOST_WAYPOINTS;
}

bool training_batch_read(struct training_batch *batch, const struct buffer *message,
                         struct error *err);
void training_batch_release(struct training_batch *batch);
void training_batch_write_reply(struct buffer *out, const struct training_batch *batch,
                                const char *status, const char *text);

struct prediction_request {
    void *decoded;
    const char *model;
    struct text program;
};

bool prediction_read(struct prediction_request *request, const struct buffer *message,
                     struct error *err);
void prediction_release(struct prediction_request *request);
void prediction_write_reply(struct buffer *out, const struct buffer *json);
