/* A list for a manager's enable_syscalls, under which the programs that reach a target still run.
 */
#pragma once

#include "syzencoder/reach/labels.h"

/* A zeroed struct is empty. */
struct enabled_calls {
    struct strings list; /* the caller starts it with the ranked calls */
    struct strings seen; /* in any program, so the user's kernel has them */
    struct strings of_positives;
    struct labeller labeller;
    struct error failure; /* of memory, kept for enabled_calls_complete() */
};

/* Whether a record's coverage or label says that it reached the model's target. Both may be NULL.
 */
bool enabled_calls_is_positive(struct enabled_calls *calls, const struct reach_model *model,
                               const json_t *record, const struct raw_coverage *coverage);

bool enabled_calls_see(struct enabled_calls *calls, const char *program, size_t size,
                       bool is_positive, struct error *err);

/*
 * Adds the positives' calls to the list, as a manager cuts any other out of its programs. Then adds
 * a maker for each resource that the list takes, as a manager disables a call that lacks one.
 */
bool enabled_calls_complete(struct enabled_calls *calls, struct error *err);

void enabled_calls_release(struct enabled_calls *calls);
