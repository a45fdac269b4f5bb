/* The inside of a linear: linear_pack.c makes one, and linear.c applies it. */
#pragma once

#include "matmul.h"

#include "syzencoder/base/macros.h"

struct linear {
    const struct matmul *matmul;
    size_t inputs;
    size_t outputs;
    bool backward; /* it holds the transpose of its plain weights, and no bias */
    size_t block_count;
    struct pages blocks;
    float *bias; /* [outputs] */

    /* Only if quantised: see quantize.h. The first two are [K], and the others [outputs]. */
    float *input_shift;
    float *input_gain;
    float *column_steps;
    float *column_sums;
};

static inline size_t converted_width(size_t inputs)
{
    return round_up(inputs, ROTATION);
}

static inline size_t rows_in(struct sequence_rows sequences)
{
    return sequences.spans[sequences.count - 1].end;
}

static inline bool linear_converts_input(const struct linear *linear)
{
    return linear->matmul->precision != PRECISION_F32;
}

static inline bool linear_is_quantized(const struct linear *linear)
{
    return data_types[linear->matmul->precision].quantized;
}

static inline void *linear_block(const struct linear *linear, size_t index)
{
    return (char *)linear->blocks.start + index * linear->matmul->block_size;
}

/* Converts `values` into row number `row` of the linear's input. Row `upcoming` may be prefetched.
 */
void linear_convert_row(struct compute_context *ctx, const struct linear *linear,
                        struct converted_rows *out, size_t row, const float *values,
                        const float *upcoming);
