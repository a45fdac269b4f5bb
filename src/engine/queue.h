/*
 * Poolings, from admission to their results: the bound on queued work, the cache, the sharing of
 * identical sequences and the batcher. It has no lock and starts no thread.
 */
#pragma once

#include "cache.h"
#include "work.h"

#include "syzencoder/engine/engine.h"

struct queue {
    struct batcher batcher;
    struct cache cache;
    struct table in_flight; /* one task of each ring of twins: the running one, if any is */
    struct list assignments;
    size_t budget;
    size_t charged;              /* tokens that count against the budget */
    const struct job *oversized; /* one large job may be in without being charged */
    struct engine_stats *stats;
};

/* The tasks of a batch that a worker is running. */
struct assignment {
    struct list link;
    struct list tasks;
    const struct encoder *encoder;
    atomic_bool unwanted;
};

bool queue_init(struct queue *queue, const struct engine_settings *settings, size_t batch_tokens,
                struct engine_stats *stats, struct error *err);
void queue_release(struct queue *queue);

bool queue_admit(struct queue *queue, struct job *job, struct error *err);

/*
 * Fills `assignment` and `batch` with the same sequences, in the same order. One must be waiting.
 */
void queue_assign(struct queue *queue, struct assignment *assignment, struct batch *batch);

/* Ends the tasks, whose results are written unless there is a `failure`, and their twins. */
void queue_complete(struct queue *queue, struct assignment *assignment,
                    const struct error *failure);

/* Drops the job's waiting tasks. It ends with the last of those that are running. */
void queue_fail(struct queue *queue, struct job *job, const struct error *failure);
