/*
 * Attention, forward and backward. With T tokens in a sequence and D values in a head:
 *
 *     scores[T][T] = Q[T][D] × K[T][D]ᵀ / √D
 *     P[T][T]      = softmax of each row of scores
 *     out[T][D]    = P × V[T][D]
 *
 * One task is one head of one sequence. It packs K and V, then takes the queries a band at a time,
 * so only a band's scores ever exist and they never leave the cache.
 */
#include "syzencoder/kernels/attention.h"

#include "context.h"

#include "syzencoder/base/macros.h"

#include <math.h>

enum {
    BAND = 48,            /* queries at a time */
    LONGEST_INT16 = 2048, /* beyond this, a probability of 1 / T is too coarse in 15 bits */
    SHORTEST_BYTES = 128, /* below this, scores in bytes would save almost nothing */
};

struct attention_head {
    const struct kernels *kernels;
    const float *queries, *keys, *values; /* [T][D] */
    size_t stride;                        /* between rows of those three */
    size_t out_offset;                    /* of the head's first value in the output */
    size_t out_stride;
    size_t length, padded_length; /* T, and T in whole panels */
    size_t size, padded_size;     /* D, likewise */
    size_t score_stride;
    float scale;
    struct dropout dropout;
    float *scratch; /* what the compute context's scratch has left */
};

struct attention_loop {
    const struct attention *attention;
    float *out;                /* the output, or the gradient of `qkv` */
    const float *out_gradient; /* backward only */
    size_t splits; /* forward only: tasks per head, above 1 when threads outnumber heads */
};

/* An odd number of cache lines, or a band's rows would all compete for the same few cache sets. */
static size_t score_stride(size_t length)
{
    return round_up(length, PANEL) | PANEL;
}

size_t attention_scratch_size(const struct backend_bounds *bounds)
{
    size_t length = round_up(bounds->sequence_length, PANEL);
    size_t size = round_up(bounds->head_size, PANEL);

    /* Sized for the backward pass, which needs the most. */
    return 5 * length * size + 2 * BAND * score_stride(length) + BAND * size;
}

/* `index` counts the heads of every sequence. */
static struct attention_head head_at(const struct attention *attention, size_t index,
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

/* Takes a matrix from the scratch. */
static float *head_take(struct attention_head *head, size_t rows, size_t columns)
{
    float *floats = head->scratch;

    head->scratch += rows * columns;
    return floats;
}

/* Packs matrix[T][D] as the [D][T] right-hand side of scores_matmul(). */
static const float *head_pack_transposed(struct attention_head *head, const float *matrix)
{
    float *panels = head_take(head, head->padded_length, head->size);

    panels_from_rows(head->kernels, panels, matrix, head->stride, head->length, head->size);
    return panels;
}

/* Packs matrix[T][D] as the right-hand side of output_matmul(). */
static const float *head_pack(struct attention_head *head, const float *matrix)
{
    float *panels = head_take(head, head->length, head->padded_size);

    panels_from_columns(panels, matrix, head->stride, head->size, head->length);
    return panels;
}

/* scores[rows][T] = band[rows][D] × packed[D][T] */
static struct tile_matmul scores_matmul(const struct attention_head *head, float *scores,
                                        const float *band, size_t stride, size_t rows,
                                        const float *packed)
{
    return (struct tile_matmul){
        .out = scores,
        .out_stride = head->score_stride,
        .left = band,
        .row_stride = stride,
        .k_stride = 1,
        .right = packed,
        .M = rows,
        .N = head->padded_length,
        .K = head->size,
    };
}

/* out[rows][D] = weights[rows][T] × packed[T][D] */
static struct tile_matmul output_matmul(const struct attention_head *head, float *out,
                                        const float *weights, size_t rows, const float *packed)
{
    return (struct tile_matmul){
        .out = out,
        .out_stride = head->padded_size,
        .left = weights,
        .row_stride = head->score_stride,
        .k_stride = 1,
        .right = packed,
        .M = rows,
        .N = head->padded_size,
        .K = head->length,
    };
}

/* Dropout on one query's row of P, or of its gradient. */
static void head_dropout(const struct attention_head *head, float *row, size_t query)
{
    if (head->dropout.rate > 0)
        head->kernels->drop(row, row, dropout_branch(head->dropout, query), 0, head->length);
}

static void matmul(const struct attention_head *head, struct tile_matmul m)
{
    head->kernels->matmul_f32(&m);
}

static void forward_f32(struct attention_head *head, float *out, struct span queries)
{
    const struct kernels *kernels = head->kernels;
    const float *keys = head_pack_transposed(head, head->keys);
    const float *values = head_pack(head, head->values);
    float *scores = head_take(head, BAND, head->score_stride);
    float *padded = head_take(head, BAND, head->padded_size);
    float sums[BAND];

    for (size_t first = queries.start; first < queries.end; first += BAND) {
        size_t rows = min_size(BAND, queries.end - first);
        const float *band = head->queries + first * head->stride;

        matmul(head, scores_matmul(head, scores, band, head->stride, rows, keys));
        for (size_t i = 0; i < rows; i++) {
            float *row = scores + i * head->score_stride;

            sums[i] = kernels->exponentiate(row, head->scale, head->length);
            head_dropout(head, row, first + i);
        }
        matmul(head, output_matmul(head, padded, scores, rows, values));
        for (size_t i = 0; i < rows; i++) {
            kernels->scale(out + (first + i) * head->out_stride, padded + i * head->padded_size,
                           1 / sums[i], head->size);
        }
    }
}

/* The factor that takes the largest magnitude in these rows to `limit`. A NaN gives a NaN. */
static float factor_for(const struct attention_head *head, const float *rows, size_t count,
                        float limit)
{
    return limit / (head->kernels->largest(rows, head->stride, count, head->size) + 1e-10F);
}

/* Pairs rows[count][D] into [count][D / 2], where each row takes whole panels. */
static void pair_rows(const struct attention_head *head, float *pairs, const float *rows,
                      size_t count, float factor)
{
    size_t half = head->size / 2;

    head->kernels->pair_up(pairs, rows, rows + half, head->stride, count, half, factor);
}

/* K as the right-hand side of the scores' matmul, in pairs or in bytes. */
struct packed_keys {
    bool in_bytes;
    size_t K; /* the floats that a key takes the place of */
    const float *panels;
    float limit, factor;    /* in pairs: the largest integer, and what made K into those */
    float steps[BYTE_HEAD]; /* in bytes */
};

/* `scratch` is [T][D / 2], in whole panels. */
static void pack_keys(struct packed_keys *keys, struct attention_head *head, float *scratch)
{
    float *panels = head_take(head, head->padded_length, keys->K);

    if (keys->in_bytes) {
        head->kernels->keys_to_bytes((uint8_t *)scratch, keys->steps, head->keys, head->stride,
                                     head->length);
    } else {
        /* A sum of D products of two such values still fits in 32 bits. */
        keys->limit = fminf(sqrtf(0x1p31F / (float)head->size) - 1, INT16_MAX);
        keys->factor = factor_for(head, head->keys, head->length, keys->limit);
        pair_rows(head, scratch, head->keys, head->length, keys->factor);
    }
    panels_from_rows(head->kernels, panels, scratch, round_up(keys->K, PANEL), head->length,
                     keys->K);
    keys->panels = panels;
}

/* Scores of these queries, and the scale that makes each row real. `band` is scratch. */
static void score_queries(const struct attention_head *head, float *scores, float *scales,
                          const struct packed_keys *keys, struct span queries, float *band)
{
    const float *plain = head->queries + queries.start * head->stride;
    size_t rows = span_length(queries);
    struct tile_matmul m =
        scores_matmul(head, scores, band, round_up(keys->K, PANEL), rows, keys->panels);

    m.K = keys->K;
    if (keys->in_bytes) {
        head->kernels->queries_to_bytes((uint8_t *)band, scales, plain, head->stride, rows,
                                        keys->steps);
        head->kernels->scale(scales, scales, head->scale, rows);
        head->kernels->matmul_scores(&m);
        return;
    }

    float factor = factor_for(head, plain, rows, keys->limit);
    for (size_t i = 0; i < rows; i++)
        scales[i] = head->scale / factor / keys->factor;
    pair_rows(head, band, plain, rows, factor);
    head->kernels->matmul_int16(&m);
}

/* Pairs V[T][D] into [T / 2][D]. */
static const float *pack_values(struct attention_head *head, float factor)
{
    size_t half = divide_up(head->length, 2);
    float *panels = head_take(head, half, head->padded_size);

    for (size_t column = 0; column < head->size; column += PANEL) {
        const float *first = head->values + column, *second = first + half * head->stride;
        size_t paired = head->length / 2, n = min_size(PANEL, head->size - column);
        float *panel = panels + column * half;

        /* With an odd T the last row has no partner. Any row will do, as its weight is zero. */
        head->kernels->pair_up(panel, first, paired ? second : first, head->stride, paired, n,
                               factor);
        first += paired * head->stride;
        head->kernels->pair_up(panel + paired * PANEL, first, first, 0, half - paired, n, factor);
    }
    return panels;
}

/*
 * For int8 and bf16 passes: both matmuls in 16-bit integers, and softmax in f32. A dot product may
 * take its terms in any order, so each value is paired with the one half a row later, which halves
 * each matmul's K. D must be even. The scores may be `in_bytes`, but P never: most of a long row
 * would round to zero.
 */
static void forward_integers(struct attention_head *head, float *out, struct span queries,
                             bool in_bytes)
{
    struct packed_keys keys = {in_bytes, .K = head->size / (in_bytes ? 4 : 2)};
    float *band = head_take(head, BAND, head->padded_size);
    /* Until there are scores, their room serves for packing the keys. */
    float *scores = head_take(head, max_size(BAND, head->padded_size), head->score_stride);
    float scales[BAND], totals[BAND];

    pack_keys(&keys, head, scores);

    float value_factor = factor_for(head, head->values, head->length, INT16_MAX / 2.0F);
    const float *values = pack_values(head, value_factor);
    for (size_t first = queries.start; first < queries.end; first += BAND) {
        size_t rows = min_size(BAND, queries.end - first);
        struct tile_matmul pv = output_matmul(head, band, scores, rows, values);

        pv.K = divide_up(head->length, 2);
        score_queries(head, scores, scales, &keys, (struct span){first, first + rows}, band);
        head->kernels->softmax_in_pairs(totals, scores, head->score_stride, rows, head->length,
                                        scales);
        head->kernels->matmul_int16(&pv);
        for (size_t i = 0; i < rows; i++) {
            head->kernels->scale(out + (first + i) * head->out_stride, band + i * head->padded_size,
                                 1 / (totals[i] * value_factor), head->size);
        }
    }
}

static void forward_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct attention_loop *loop = context;
    struct attention_head head = head_at(loop->attention, index / loop->splits, ctx);
    size_t share = round_up(divide_up(head.length, loop->splits), BAND);
    size_t start = index % loop->splits * share;
    struct span queries = {start, min_size(start + share, head.length)};
    bool in_bytes = loop->attention->coarse && head.kernels->matmul_scores &&
                    head.size == BYTE_HEAD && head.length >= SHORTEST_BYTES;

    if (queries.start >= queries.end)
        return;
    if (loop->attention->approximate && head.kernels->int16_is_faster && head.size % 2 == 0 &&
        head.length <= LONGEST_INT16)
        forward_integers(&head, loop->out + head.out_offset, queries, in_bytes);
    else
        forward_f32(&head, loop->out + head.out_offset, queries);
}

void attention_forward(struct compute_context *ctx, float *out, const struct attention *attention)
{
    size_t heads = attention->sequence_count * attention->heads;
    struct attention_loop loop = {
        .attention = attention,
        .out = out,
        .splits = divide_up(ctx->backend->choices.threads, heads),
    };

    parallel_for(ctx, heads * loop.splits, forward_task, &loop);
}

/* sums[T][D] += weights[rows][T]ᵀ × band[rows][D]. The `first` band overwrites. */
static void add_transposed_matmul(const struct attention_head *head, float *sums,
                                  const float *weights, const float *band, size_t stride,
                                  size_t rows, bool first, float *panels)
{
    panels_from_columns(panels, band, stride, head->size, rows);
    head->kernels->matmul_f32(&(struct tile_matmul){
        .out = sums,
        .out_stride = head->padded_size,
        .left = weights,
        .row_stride = 1,
        .k_stride = head->score_stride,
        .right = panels,
        .M = head->length,
        .N = head->padded_size,
        .K = rows,
        .accumulate = !first,
    });
}

/* For one query: turns scores[T] into P, and gradient[T] from dP into dscores. */
static void softmax_backward(const struct attention_head *head, float *gradient, float *scores,
                             size_t query)
{
    float share = 1 / head->kernels->exponentiate(scores, head->scale, head->length);

    head_dropout(head, gradient, query);
    head->kernels->softmax_backward(gradient, scores, share, head->scale, head->length);
    head_dropout(head, scores, query);
}

static void unpad(const struct attention_head *head, float *out, const float *padded, size_t rows)
{
    for (size_t i = 0; i < rows; i++)
        head->kernels->scale(out + i * head->stride, padded + i * head->padded_size, 1, head->size);
}

/*
 * P costs less to compute again than to keep. For each band:
 *
 *     dP = dout × Vᵀ      dV += Pᵀ × dout      dK += dscoresᵀ × Q      dQ = dscores × K
 */
static void backward_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct attention_loop *loop = context;
    struct attention_head head = head_at(loop->attention, index, ctx);
    float *dqkv = loop->out + (head.queries - loop->attention->qkv);
    const float *keys_transposed = head_pack_transposed(&head, head.keys);
    const float *keys = head_pack(&head, head.keys);
    const float *values_transposed = head_pack_transposed(&head, head.values);
    float *dkeys = head_take(&head, head.length, head.padded_size);
    float *dvalues = head_take(&head, head.length, head.padded_size);
    float *scores = head_take(&head, BAND, head.score_stride);
    float *dscores = head_take(&head, BAND, head.score_stride);
    float *band = head_take(&head, BAND, head.padded_size);

    for (size_t first = 0; first < head.length; first += BAND) {
        size_t rows = min_size(BAND, head.length - first);
        const float *queries = head.queries + first * head.stride;
        const float *dout = loop->out_gradient + head.out_offset + first * head.out_stride;

        matmul(&head, scores_matmul(&head, scores, queries, head.stride, rows, keys_transposed));
        matmul(&head,
               scores_matmul(&head, dscores, dout, head.out_stride, rows, values_transposed));
        for (size_t i = 0; i < rows; i++) {
            softmax_backward(&head, dscores + i * head.score_stride, scores + i * head.score_stride,
                             first + i);
        }
        add_transposed_matmul(&head, dvalues, scores, dout, head.out_stride, rows, first == 0,
                              band);
        add_transposed_matmul(&head, dkeys, dscores, queries, head.stride, rows, first == 0, band);
        matmul(&head, output_matmul(&head, band, dscores, rows, keys));
        unpad(&head, dqkv + first * head.stride, band, rows);
    }
    unpad(&head, dqkv + head.out_stride, dkeys, head.length);
    unpad(&head, dqkv + 2 * head.out_stride, dvalues, head.length);
}

void attention_backward(struct compute_context *ctx, float *qkv_gradient, const float *out_gradient,
                        const struct attention *attention)
{
    struct attention_loop loop = {attention, qkv_gradient, .out_gradient = out_gradient};

    parallel_for(ctx, attention->sequence_count * attention->heads, backward_task, &loop);
}
