/*
 * Examples with the kernel functions that they reached. An example is one call or, where coverage
 * is known only for the whole program, all its calls. Copies become one example with soft targets.
 */
#pragma once

#include "syzencoder/formats/coverage.h"
#include "syzencoder/input/input.h"
#include "syzencoder/model/coverage_head.h"
#include "syzencoder/train/dataset.h"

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
    struct function_table table;
    struct coverage latest; /* of the program that was added last */
    size_t cut;             /* programs that lost their first calls */
    struct dataset copies;  /* every example as it came; its label is its program's number */
    struct buffer reached;  /* the ids of what they reached, end to end */
    struct buffer spans;    /* each one's part of that */

    /* From coverage_set_choose() and coverage_set_finish() on. */
    struct function
        *functions; /* [function_count]: the rows that learn, in the order of their names */
    size_t function_count;
    size_t head_rows;                /* those, and an earlier head's others */
    struct coverage_target *targets; /* [target_count], by an example's number */
    size_t target_count;
    size_t held_out; /* programs */
    uint64_t hash;   /* of the names and the targets */
};

/* `input` is in FORM_CALLS. An example keeps as many of its last calls as fit in `most_tokens`. */
bool coverage_set_add(struct coverage_set *set, const struct input *input,
                      const struct reader_item *item, size_t most_tokens, struct error *err);

/* Keeps the functions that at least `fewest_programs` reached, if they fit beside `earlier`'s. */
bool coverage_set_choose(struct coverage_set *set, size_t fewest_programs,
                         const struct coverage_head *earlier, struct error *err);

/*
 * Then fills an empty dataset and split. The last `share` of the programs is held out, since a
 * random one has its mutants on both sides.
 */
bool coverage_set_finish(struct coverage_set *set, struct dataset *dataset, struct split *split,
                         double share, struct error *err);

/*
 * Fills an empty head with the set's functions, whose weights and then biases are `trained`, and
 * with `earlier`'s rows for all others. It borrows their names.
 */
bool coverage_set_head(struct coverage_head *head, const struct coverage_set *set,
                       const float *trained, const struct coverage_head *earlier, size_t width,
                       struct error *err);

void coverage_set_release(struct coverage_set *set);
