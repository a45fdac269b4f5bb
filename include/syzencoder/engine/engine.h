/* A model's encoder behind a queue, a cache and a pool of workers. Safe from any thread. */
#pragma once

#include "syzencoder/engine/job.h"

struct engine;

struct engine_settings {
    size_t cache_mb;
    size_t queue_tokens;
    size_t queue_attributions;
};

/* Atomic, so that an event loop can read them without waiting for the engine's lock. */
struct engine_stats {
    _Atomic size_t queued_tokens; /* accepted and not yet computed */
    _Atomic size_t busy_workers;
    _Atomic size_t cache_bytes;
    _Atomic uint64_t batches;
    _Atomic uint64_t batch_sequences;
    _Atomic uint64_t batch_tokens;
    _Atomic uint64_t batch_room; /* the tokens that those batches could have held */
    _Atomic uint64_t padding_rows;
    _Atomic uint64_t cache_hits;
    _Atomic uint64_t cache_misses;
    _Atomic uint64_t shared; /* sequences coalesced with an identical one in flight */
    _Atomic uint64_t attribution_slices;
};

/* Returns once a warm-up pass has run. The device and the model must outlive the engine. */
struct engine *engine_new(struct device *device, const struct model *model,
                          const struct engine_settings *settings, struct error *err);

/* Every job must have ended, and every derived encoder must have been freed. */
void engine_free(struct engine *engine);

const struct engine_settings *engine_choices(const struct engine *engine);

const struct engine_stats *engine_stats(const struct engine *engine);
size_t engine_queued_attributions(const struct engine *engine);

const struct encoder *engine_encoder(const struct engine *engine);

/*
 * A full queue is ERROR_BUSY, and the job may be submitted again. Otherwise `ended` is called once,
 * on any thread and perhaps before this returns. It must be quick, and must not call the engine.
 */
bool engine_submit(struct engine *engine, struct job *job, void (*ended)(void *data), void *data,
                   struct error *err);

/* Drops what is left of a submitted job, which then ends soon. Harmless if it has ended. */
void engine_cancel(struct engine *engine, struct job *job);
