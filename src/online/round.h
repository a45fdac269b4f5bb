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

/* Learns a candidate, judges it, and logs the outcome. With too few examples, notes the reason. */
bool round_run(struct round_context *context, const char *name, struct error *err);

/* Finds the top calls of the version that serves, and scores it if it has no metrics. */
bool round_review(struct round_context *context, const char *name, struct error *err);
