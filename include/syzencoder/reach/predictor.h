/*
 * Predicts which programs reach each of many functions, from whatever evidence there is for it:
 *
 *   five or more positives   a classifier, which is trained here
 *   one to four              the calls nearest to theirs
 *   a row of the head        that row, unless there is a classifier
 */
#pragma once

#include "syzencoder/kernels/backend.h"
#include "syzencoder/reach/fit.h"

/* Below this chance, a program is hopeless. */
#define PREDICTOR_LEAST_CHANCE 0.01F

/* An example that reached a function. */
struct reach_positive {
    size_t example;
    uint64_t calls; /* a bit for each that reached it, or 0 if that is not known */
};

struct reach_function {
    const char *name;
    const struct reach_positive *positives; /* all that the set has, in its order */
    size_t positive_count;
    bool is_minor; /* the cheapest evidence will do */
};

struct predictor_args {
    const struct reach_set *known; /* encoded; its labels are not read */
    const struct coverage_head *head;
    const struct reach_function *functions;
    size_t function_count;
    struct backend *backend;
    const atomic_bool *stop;
};

/* It borrows `known` and `head`. */
struct predictor *predictor_new(const struct predictor_args *args, struct error *err);
void predictor_free(struct predictor *predictor);

enum evidence {
    EVIDENCE_COVERAGE,
    EVIDENCE_CLASSIFIER,
    EVIDENCE_NEAREST_CALLS,
    EVIDENCE_HEAD,
    EVIDENCE_NEIGHBOURS,
};

/* That a program may reach a function. */
struct prediction {
    uint32_t function, program;
    float chance;
    uint16_t call; /* the likeliest to */
    uint8_t evidence;
};

/*
 * Appends a struct prediction for each example of an encoded set that is not hopeless. Two kinds
 * of evidence give two. Threads may share the predictor.
 */
bool predictor_run(const struct predictor *predictor, const struct reach_set *set,
                   struct buffer *predictions, struct error *err);
