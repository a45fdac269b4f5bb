/*
 * Schedules jobs of integrated gradients behind the batches. They run one slice at a time on one
 * tape, go round-robin between passes, and get a fifth of the time when batches are waiting too.
 * It has no lock, thread or clock.
 */
#pragma once

#include "job_private.h"

struct background {
    struct list jobs; /* the first has the tape */
    atomic_size_t count;
    size_t limit;
    bool running;  /* a worker is in a slice of the first job */
    double credit; /* seconds that slices may take ahead of batches */
};

void background_init(struct background *background, size_t limit);

bool background_admit(struct background *background, struct job *job, struct error *err);

/* Earns credit for a batch that took this long. */
void background_earn(struct background *background, double seconds);

/* Whether a free worker should run a slice now. */
bool background_is_due(const struct background *background, bool batches_waiting);

/* Returns what to advance by one slice. */
struct integrated_gradients *background_start_slice(struct background *background);

/* `seconds` is how long the slice kept batches waiting. `err` is read if it failed. */
void background_finish_slice(struct background *background, enum progress progress,
                             const struct error *err, double seconds);

/* Ends the job now, or after its running slice. */
void background_fail(struct background *background, struct job *job, const struct error *failure);
