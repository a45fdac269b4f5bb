/* The inside of a job. From its submission to its end, the engine's lock guards all of it. */
#pragma once

#include "batcher.h"
#include "syzencoder/base/cache.h"

#include "syzencoder/engine/job.h"

/* One sequence of a job, on its way through the queue. */
struct queue_entry {
    struct pooling pooling;
    struct job *job;
    struct request_queue *waiting; /* its job's, for its encoder */
    enum { ENTRY_WAITING, ENTRY_RUNNING, ENTRY_ENDED } state;
    struct table_node keyed; /* by a digest of the encoder, the token ids and the spans */
    struct list coalesced;   /* a ring of all entries in flight with this key */
    struct batcher_item item;
    struct list in_batch;
};

struct job {
    struct error failure; /* ERROR_NONE until it fails or is cancelled */
    void (*ended)(void *data);
    void *data;

    /* Either poolings, */
    struct queue_entry *entries;
    size_t entry_count, entry_capacity;
    size_t tokens;
    size_t references; /* one for each entry that has not ended; the job ends with the last */
    struct request_queue *queues; /* one for each encoder; the first is added to */

    /* or integrated gradients. */
    struct integrated_gradients **igs;
    size_t ig_count, ig_capacity, igs_done;
    struct list in_background;
};

static inline bool job_has_failed(const struct job *job)
{
    return job->failure.kind != ERROR_NONE;
}

/* Longest first, so that similar lengths share batches and the workers finish close together. */
void job_sort_entries(struct job *job);
