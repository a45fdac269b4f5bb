#include "head.h"

#include <math.h>

/* An odd number of cache lines, or a band's rows would all compete for the same few cache sets. */
static size_t score_stride(size_t length)
{
    return round_up(length, PANEL) | PANEL;
}

size_t attention_scratch_size(const struct backend_bounds *bounds)
{
    size_t length = round_up(bounds->sequence_length, PANEL);
    size_t size = round_up(bounds->head_size, PANEL);

    /* The backward pass takes the most. */
    return 5 * length * size + 2 * BAND * score_stride(length) + BAND * size;
}

struct attention_head find_head(const struct attention *attention, size_t index,
                                struct compute_context *ctx)
{
    struct span rows = attention->sequences[index / attention->heads];
    size_t width = attention->heads * attention->head_size;
    size_t column = index % attention->heads * attention->head_size;
    const float *queries = attention->qkv + rows.start * 3 * width + column;

    return (struct attention_head){
        .kernels = ctx->kernels,
        .queries = queries,
        .keys = queries + width,
        .values = queries + 2 * width,
        .stride = 3 * width,
        .out_offset = rows.start * width + column,
        .out_stride = width,
        .length = span_length(rows),
        .padded_length = round_up(span_length(rows), PANEL),
        .score_stride = score_stride(span_length(rows)),
        .size = attention->head_size,
        .padded_size = round_up(attention->head_size, PANEL),
        .scale = 1 / sqrtf((float)attention->head_size),
        .dropout = dropout_branch(attention->dropout, index),
        .scratch = ctx->scratch.start,
    };
}

float *head_take(struct attention_head *head, size_t rows, size_t columns)
{
    float *floats = head->scratch;

    head->scratch += rows * columns;
    return floats;
}

const float *head_pack_across(struct attention_head *head, const float *matrix)
{
    float *panels = head_take(head, head->padded_length, head->size);

    panels_from_rows(head->kernels, panels, matrix, head->stride, head->length, head->size);
    return panels;
}

const float *head_pack_along(struct attention_head *head, const float *matrix)
{
    float *panels = head_take(head, head->length, head->padded_size);

    panels_from_columns(panels, matrix, head->stride, head->size, head->length);
    return panels;
}

struct multiplication head_compare(const struct attention_head *head, float *scores,
                                   const float *band, size_t stride, size_t rows,
                                   const float *across)
{
    return (struct multiplication){
        .out = scores,
        .out_stride = head->score_stride,
        .left = band,
        .row_stride = stride,
        .depth_stride = 1,
        .right = across,
        .rows = rows,
        .columns = head->padded_length,
        .depth = head->size,
    };
}

struct multiplication head_blend(const struct attention_head *head, float *out,
                                 const float *weights, size_t rows, const float *along)
{
    return (struct multiplication){
        .out = out,
        .out_stride = head->padded_size,
        .left = weights,
        .row_stride = head->score_stride,
        .depth_stride = 1,
        .right = along,
        .rows = rows,
        .columns = head->padded_size,
        .depth = head->length,
    };
}

void head_unpad(const struct attention_head *head, float *out, const float *padded, float factor)
{
    head->kernels->scale(out, padded, factor, head->size);
}

void head_drop(const struct attention_head *head, float *row, size_t query)
{
    if (head->dropout.rate > 0)
        head->kernels->drop(row, row, dropout_branch(head->dropout, query), 0, head->length);
}
