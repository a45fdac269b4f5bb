/* The work of the rounds' thread. */
#pragma once

#include "internal.h"
#include "syzencoder/online/pacer.h"
#include "vectors.h"

#include "syzencoder/model/coverage_head.h"

/* What lasts from turn to turn. Only that thread touches it, but for pacer_stop(). */
struct round_context {
    struct online *online;
    struct pacer pacer;
    struct coverage_head head;
    struct vector_store *vectors; /* NULL if the encoder is not used */
    struct list windows;          /* the most recently used last */
};

/* Learns a candidate, tests it, and logs the outcome. With too few examples, notes the reason. */
bool round_run(struct round_context *context, const char *name, struct error *err);

/*
 * Scores the version that serves on the newest examples, and suspends or resumes its skipping. A
 * version's first review also finds its top calls.
 */
bool round_review(struct round_context *context, const char *name, struct error *err);
