/*
 * Jobs of poolings, from admission to their results: the bound on queued tokens, the cache, the
 * coalescing of identical sequences, and the batcher. It has no lock, thread or clock.
 */
#pragma once

#include "job_private.h"

#include "syzencoder/engine/engine.h"

struct queue {
    struct batcher batcher;
    struct cache cache;
    struct table in_flight; /* one entry for each key: the running one, if any is */
    struct list running_batches;
    size_t max_tokens;
    size_t charged_tokens;       /* those that count against max_tokens */
    const struct job *oversized; /* one large job may be admitted without being charged */
    struct engine_stats stats;
};

struct running_batch {
    struct list link;
    struct list entries;
    const struct encoder *encoder;
    atomic_bool cancelled; /* no job wants its results any more */
};

bool queue_init(struct queue *queue, const struct engine_settings *settings, size_t batch_tokens,
                struct error *err);
void queue_release(struct queue *queue);

bool queue_admit(struct queue *queue, struct job *job, struct error *err);

/* Fills `running` and `batch` with the same sequences. The batcher must not be empty. */
void queue_start_batch(struct queue *queue, struct running_batch *running, struct batch *batch);

/* Ends its entries and those coalesced with them. Without a `failure`, the results are written. */
void queue_finish_batch(struct queue *queue, struct running_batch *running,
                        const struct error *failure);

/* Drops the job's waiting entries. It ends with the last of those that are running. */
void queue_fail(struct queue *queue, struct job *job, const struct error *failure);
