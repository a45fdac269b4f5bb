/*
 * Examples with the kernel functions that they reached. An example is one call or, where coverage
 * is known only for the whole program, all its calls. Copies become one example with soft targets.
 */
#pragma once

#include "dataset.h"

#include "syzencoder/formats/coverage.h"
#include "syzencoder/input/input.h"
#include "syzencoder/model/coverage_head.h"

struct reached_function {
    uint32_t row; /* of the head */
    float share;  /* of the example's copies that reached it */
};

struct coverage_target {
    struct reached_function *reached;
    size_t count;
};

/* A zeroed struct is empty. */
struct coverage_set {
    struct coverage_head earlier; /* the model's, which may be empty */
    struct function_table table;
    struct coverage latest; /* of the program that was added last */
    size_t cut;             /* programs that lost their first calls */
    struct buffer reached;  /* the ids of what the examples reached, end to end */
    struct buffer spans;    /* each one's part of that */

    /* From coverage_set_finish() on. */
    struct function *functions; /* [function_count]: the rows that learn, sorted by name */
    size_t function_count;
    size_t head_rows;                /* those, and an earlier head's others */
    struct coverage_target *targets; /* [target_count], by an example's number */
    size_t target_count;
    size_t held_out; /* programs */
    uint64_t hash;   /* of the names and the targets */
};

/*
 * Adds a program's examples to `dataset`, with its number for their label. `input` is in
 * FORM_CALLS. An example keeps as many of its last calls as fit in `most_tokens`.
 */
bool coverage_set_add(struct coverage_set *set, struct dataset *dataset, const struct input *input,
                      const struct reader_item *item, size_t most_tokens, struct error *err);

/*
 * Keeps the functions that at least `fewest_programs` reached, merges the dataset's copies, and
 * fills an empty split. The last `share` of the programs is held out, since a random one has its
 * mutants on both sides.
 */
bool coverage_set_finish(struct coverage_set *set, struct dataset *dataset, struct split *split,
                         size_t fewest_programs, double share, struct error *err);

/*
 * Fills an empty head with the set's functions, whose weights and then biases are `trained`, and
 * with the earlier rows for all others. It borrows their names.
 */
bool coverage_set_head(struct coverage_head *head, const struct coverage_set *set,
                       const float *trained, size_t width, struct error *err);

void coverage_set_release(struct coverage_set *set);
