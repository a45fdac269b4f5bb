/*
 * One task of attention is one head of one sequence. It packs that head's keys and values, then
 * takes the queries a band at a time, so only a band's scores ever exist and they never leave the
 * cache.
 */
#pragma once

#include "context.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/kernels/attention.h"

enum { BAND = 48 };

struct attention_head {
    const struct kernels *kernels;
    const float *queries, *keys, *values;
    size_t stride;     /* between rows of those three */
    size_t out_offset; /* of the head's first value in the output */
    size_t out_stride;
    size_t length, padded_length;
    size_t score_stride;
    size_t size, padded_size;
    float scale;
    struct dropout dropout;
    float *scratch;
};

/* `index` counts the heads of every sequence. */
struct attention_head find_head(const struct attention *attention, size_t index,
                                struct compute_context *ctx);

/* Takes a matrix from the core's scratch. */
float *head_take(struct attention_head *head, size_t rows, size_t columns);

/* Packs keys or values: across to be compared with, and along to be blended. */
const float *head_pack_across(struct attention_head *head, const float *matrix);
const float *head_pack_along(struct attention_head *head, const float *matrix);

/* scores[rows][score_stride] = the dot product of each row of `band` with each packed row. */
struct multiplication head_compare(const struct attention_head *head, float *scores,
                                   const float *band, size_t stride, size_t rows,
                                   const float *across);

/* out[rows][padded_size] = the packed rows, summed with each row of `weights`. */
struct multiplication head_blend(const struct attention_head *head, float *out,
                                 const float *weights, size_t rows, const float *along);

/* Copies a row of head_blend()'s output without its padding, times `factor`. */
void head_unpad(const struct attention_head *head, float *out, const float *padded, float factor);

/* Applies any dropout to the row of probabilities, or of their gradient, that `query` has. */
void head_drop(const struct attention_head *head, float *row, size_t query);

/* The forward pass for some queries of a head whose size is even. `out` is the head's first row. */
void attend_in_int16(struct attention_head *head, float *out, struct span queries);
