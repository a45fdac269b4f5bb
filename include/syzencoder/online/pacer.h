/* Keeps one thread's work behind serving, and lets another thread stop it. */
#pragma once

#include "syzencoder/service/query.h"

struct pacer {
    struct service *service;
    atomic_bool stopping;
    double resumed_at; /* by clock_seconds() */

    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool ended; /* the work that it waits for */
};

void pacer_init(struct pacer *pacer, struct service *service);
void pacer_release(struct pacer *pacer);

/* The functions below then fail with ERROR_CANCELLED. */
void pacer_stop(struct pacer *pacer);

/*
 * Call it between short slices of work. It waits while serving keeps every worker busy, but leaves
 * the caller a fifth of the time, as attributions get.
 */
bool pacer_yield(struct pacer *pacer, struct error *err);

/* Yields, and then has the engine's workers do it. */
bool pacer_run_job(struct pacer *pacer, struct job *job, struct error *err);

/* The same for a query of one program. `*out` is NULL if the program is past some limit. */
bool pacer_ask(struct pacer *pacer, struct query **out, enum query_kind kind,
               const struct query_options *options, struct text program, struct error *err);
