/*
 * What the frozen part of an encoder makes of each example. It is computed once and kept in a file,
 * so memory holds only a batch of it, and a run that is resumed does not compute it again.
 */
#pragma once

#include "selection.h"
#include "workbench.h"

#include "syzencoder/base/digest.h"

struct frozen_plan {
    const char *path;
    struct digest identity; /* a file made for another is started again */
    const struct dataset *dataset;
    struct model *model;
    const struct weights *changes; /* an earlier classifier's, or NULL */
    size_t layers; /* if these are all there are, only each example's mean is kept */
};

struct frozen;

/* What the plan points to must outlive it. */
struct frozen *frozen_new(const struct frozen_plan *plan, struct workbench *bench,
                          struct error *err);

/* The file stays. */
void frozen_free(struct frozen *frozen);

/* selection_fill(), which also puts the states of the batch in `states`. */
bool frozen_fill(const struct frozen *frozen, struct selection *rest, struct selection *taken,
                 struct batch *batch, float *states, struct error *err);
