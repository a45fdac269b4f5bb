/*
 * The head that `pretrain --objective coverage` leaves in model.safetensors. From the mean of a
 * call's final states, it gives a logit for each kernel function that it knows:
 * weights[row] · mean + bias[row]. docs/internals/formats.md has the format.
 */
#pragma once

#include "syzencoder/model/model.h"

/* A zeroed struct is empty: it knows no function. */
struct coverage_head {
    size_t count, width;
    const char **names; /* [count], in the order of strcmp() */
    float *weights;     /* [count][width] */
    float *bias;        /* [count] */
    json_t *name_list;  /* owns the names */
};

/* Leaves it empty if the model has none. Release it after a failure too. */
bool coverage_head_load(struct coverage_head *head, const struct model *model, struct error *err);
void coverage_head_release(struct coverage_head *head);

/* Returns whether the head knows the function. */
bool coverage_head_find(const struct coverage_head *head, const char *function, size_t *row);

/* The weights and then the bias, as a file names them. */
struct tensor_group coverage_head_tensors(size_t count, size_t width);

/* What a file's metadata must gain for this head, or NULL. */
json_t *coverage_head_metadata(const struct coverage_head *head);
