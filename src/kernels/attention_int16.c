/*
 * Attention whose two products are in 16-bit integers, for int8 passes. Softmax stays in f32. A dot
 * product may take its terms in any order, so each value is paired with the one half a row later,
 * and every depth is halved.
 */
#include "head.h"

#include <math.h>

/* The factor that takes the largest magnitude in these rows to `limit`. A NaN gives a NaN. */
static float factor_for(const struct attention_head *head, const float *rows, float limit)
{
    return limit / (head->kernels->largest(rows, head->stride, head->length, head->size) + 1e-10F);
}

static void pair_rows(const struct attention_head *head, float *pairs, const float *rows,
                      size_t count, float factor)
{
    size_t half = head->size / 2;

    for (size_t i = 0; i < count; i++, rows += head->stride)
        head->kernels->pair_up(pairs + i * half, rows, rows + half, factor, half);
}

/* `band` is scratch. */
static const float *pack_keys(struct attention_head *head, float *band, float factor)
{
    size_t half = head->size / 2;
    float *panels = head_take(head, head->padded_length, half);

    for (size_t first = 0; first < head->length; first += PANEL) {
        size_t count = min_size(PANEL, head->length - first);

        pair_rows(head, band, head->keys + first * head->stride, count, factor);
        head->kernels->transpose(panels + first * half, band, half, count, half);
    }
    return panels;
}

static const float *pack_values(struct attention_head *head, float factor)
{
    size_t half = divide_up(head->length, 2);
    float *panels = head_take(head, half, head->padded_size);

    for (size_t row = 0; row < half; row++) {
        const float *first = head->values + row * head->stride;
        /* In an odd length one row has no partner. Any will do, as its weight is zero. */
        const float *second = row + half < head->length ? first + half * head->stride : first;

        for (size_t column = 0; column < head->size; column += PANEL) {
            head->kernels->pair_up(panels + column * half + row * PANEL, first + column,
                                   second + column, factor, min_size(PANEL, head->size - column));
        }
    }
    return panels;
}

/* Turns a row of scores into pairs of weights, and returns their sum after rounding, or a NaN. */
static float softmax_in_pairs(const struct attention_head *head, float *scores, float scale)
{
    size_t half = divide_up(head->length, 2);
    float sum = head->kernels->exponentiate(scores, scale, head->length);

    if (head->length % 2 == 1)
        scores[head->length] = 0;

    float rounded = head->kernels->pair_up(scores, scores, scores + half, INT16_MAX / sum, half);
    return isfinite(sum) ? rounded : NAN;
}

void attend_in_int16(struct attention_head *head, float *out, struct span queries)
{
    /* A whole head of products of two such values still fits in 32 bits. */
    float limit = fminf(sqrtf(0x1p31F / (float)head->size) - 1, INT16_MAX);
    float query_factor = factor_for(head, head->queries, limit);
    float key_factor = factor_for(head, head->keys, limit);
    float value_factor = factor_for(head, head->values, INT16_MAX / 2.0F);
    float *band = head_take(head, BAND, head->padded_size);
    float *scores = head_take(head, BAND, head->score_stride);
    const float *keys = pack_keys(head, band, key_factor);
    const float *values = pack_values(head, value_factor);
    float totals[BAND];

    for (size_t first = queries.start; first < queries.end; first += BAND) {
        size_t rows = min_size(BAND, queries.end - first);
        struct multiplication compare =
            head_compare(head, scores, band, head->size / 2, rows, keys);
        struct multiplication blend = head_blend(head, band, scores, rows, values);

        compare.depth = head->size / 2;
        blend.depth = divide_up(head->length, 2);
        pair_rows(head, band, head->queries + first * head->stride, rows, query_factor);
        head->kernels->multiply_pairs(&compare);
        for (size_t i = 0; i < rows; i++) {
            totals[i] = softmax_in_pairs(head, scores + i * head->score_stride,
                                         head->scale / query_factor / key_factor);
        }
        head->kernels->multiply_pairs(&blend);
        for (size_t i = 0; i < rows; i++) {
            head_unpad(head, out + (first + i) * head->out_stride, band + i * head->padded_size,
                       1 / (totals[i] * value_factor));
        }
    }
}
