/* All that a stopped run needs to go on exactly. docs/training.md has the format. */
#pragma once

#include "parameters.h"

/* How the weights did on the held-out examples. */
struct verdict {
    double loss;
    double macro_f1; /* 0 for a language model */
};

struct standing {
    size_t step;         /* how many are done */
    size_t validations;  /* likewise */
    size_t validated_at; /* the step of the last */
    size_t fruitless;    /* validations since the last that set any record */
    double lowest_loss;
    size_t best_step;
    struct verdict best;
};

/* `identity` is an object of all that decides the run's result. */
bool checkpoint_save(const char *path, const json_t *identity, const struct standing *standing,
                     const struct parameters *parameters, struct error *err);

/* Another run's checkpoint is refused, with the name of a setting that differs. */
bool checkpoint_load(const char *path, const json_t *identity, struct standing *standing,
                     struct parameters *parameters, struct error *err);
