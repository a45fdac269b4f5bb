/*
 * One task is one head of one sequence. It packs that head's keys and values, then takes the
 * queries a band at a time, so only a band's scores ever exist and they never leave the cache.
 */
#include "syzencoder/kernels/attention.h"

#include "core.h"

#include "syzencoder/base/macros.h"

#include <math.h>

enum { BAND = 48 };

struct job {
    const struct attention *attention;
    float *out;
    const float *out_gradient;
    size_t parts; /* into which each head's queries are cut, when cores outnumber heads */
};

struct head {
    const struct kernels *kernels;
    const float *queries, *keys, *values;
    size_t stride;     /* between rows of those three */
    size_t out_offset; /* of the head's first value in the output */
    size_t out_stride;
    size_t length, padded_length;
    size_t score_stride;
    size_t size, padded_size;
    float scale;
    float *scratch;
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

    /* The backward pass needs more: see what it takes. */
    return 5 * length * size + 2 * BAND * score_stride(length) + BAND * size;
}

static struct head find_head(const struct attention *attention, size_t index, struct core *core)
{
    struct span rows = attention->sequences[index / attention->heads];
    size_t width = attention->heads * attention->head_size;
    size_t column = index % attention->heads * attention->head_size;
    const float *queries = attention->qkv + rows.start * 3 * width + column;

    return (struct head){
        .kernels = core->kernels,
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
        .scratch = core->scratch.start,
    };
}

static float *take(struct head *head, size_t rows, size_t columns)
{
    float *floats = head->scratch;

    head->scratch += rows * columns;
    return floats;
}

/* Packs keys or values to be compared with. */
static const float *pack_across(struct head *head, const float *matrix)
{
    float *panels = take(head, head->padded_length, head->size);

    panels_from_rows(head->kernels, panels, matrix, head->stride, head->length, head->size);
    return panels;
}

/* Packs keys or values to be blended. */
static const float *pack_along(struct head *head, const float *matrix)
{
    float *panels = take(head, head->length, head->padded_size);

    panels_from_columns(panels, matrix, head->stride, head->size, head->length);
    return panels;
}

/* scores[rows][score_stride] = the dot product of each row of `band` with each packed row. */
static void compare(const struct head *head, float *scores, const float *band, size_t stride,
                    size_t rows, const float *across)
{
    head->kernels->multiply(&(struct multiplication){
        .out = scores,
        .out_stride = head->score_stride,
        .left = band,
        .row_stride = stride,
        .depth_stride = 1,
        .right = across,
        .rows = rows,
        .columns = head->padded_length,
        .depth = head->size,
    });
}

/* out[rows][padded_size] = the packed rows, summed with each row of `weights`. */
static void blend(const struct head *head, float *out, const float *weights, size_t rows,
                  const float *along)
{
    head->kernels->multiply(&(struct multiplication){
        .out = out,
        .out_stride = head->padded_size,
        .left = weights,
        .row_stride = head->score_stride,
        .depth_stride = 1,
        .right = along,
        .rows = rows,
        .columns = head->padded_size,
        .depth = head->length,
    });
}

static void scale_row(float *out, const float *in, float factor, size_t n)
{
#pragma omp simd
    for (size_t i = 0; i < n; i++)
        out[i] = in[i] * factor;
}

static void forward_head(void *context, size_t index, struct core *core)
{
    const struct job *job = context;
    struct head head = find_head(job->attention, index / job->parts, core);
    size_t share = round_up(divide_up(head.length, job->parts), BAND);
    size_t start = index % job->parts * share;
    size_t end = min_size(start + share, head.length);

    if (start >= end)
        return;

    const float *keys = pack_across(&head, head.keys);
    const float *values = pack_along(&head, head.values);
    float *scores = take(&head, BAND, head.score_stride);
    float *blended = take(&head, BAND, head.padded_size);
    float sums[BAND];

    for (size_t first = start; first < end; first += BAND) {
        size_t rows = min_size(BAND, end - first);
        float *out = job->out + head.out_offset + first * head.out_stride;

        compare(&head, scores, head.queries + first * head.stride, head.stride, rows, keys);
        for (size_t i = 0; i < rows; i++) {
            sums[i] =
                head.kernels->exponentiate(scores + i * head.score_stride, head.scale, head.length);
        }
        blend(&head, blended, scores, rows, values);
        for (size_t i = 0; i < rows; i++) {
            scale_row(out + i * head.out_stride, blended + i * head.padded_size, 1 / sums[i],
                      head.size);
        }
    }
}

void attention_forward(struct core *core, float *out, const struct attention *attention)
{
    size_t heads = attention->sequence_count * attention->heads;
    struct job job = {
        .attention = attention,
        .out = out,
        .parts = divide_up(core->backend->choices.threads, heads),
    };

    core_run(core, heads * job.parts, forward_head, &job);
}

/* sums[length][padded_size] += weightsᵀ × band: what each key or value gets from these rows. */
static void spread(const struct head *head, float *sums, const float *weights, const float *band,
                   size_t stride, size_t rows, bool first, float *panels)
{
    panels_from_columns(panels, band, stride, head->size, rows);
    head->kernels->multiply(&(struct multiplication){
        .out = sums,
        .out_stride = head->padded_size,
        .left = weights,
        .row_stride = 1,
        .depth_stride = head->score_stride,
        .right = panels,
        .rows = head->length,
        .columns = head->padded_size,
        .depth = rows,
        .accumulate = !first,
    });
}

/* Turns `scores` into probabilities, and `gradient` from theirs into that of the scores. */
static void softmax_backward(const struct head *head, float *gradient, float *scores)
{
    float share = 1 / head->kernels->exponentiate(scores, head->scale, head->length);
    float scale = head->scale;
    float expected = 0;

#pragma omp simd reduction(+ : expected)
    for (size_t i = 0; i < head->length; i++) {
        scores[i] *= share;
        expected += scores[i] * gradient[i];
    }
#pragma omp simd
    for (size_t i = 0; i < head->length; i++)
        gradient[i] = scale * scores[i] * (gradient[i] - expected);
}

static void unpad(const struct head *head, float *out, const float *padded, size_t rows)
{
    for (size_t i = 0; i < rows; i++)
        scale_row(out + i * head->stride, padded + i * head->padded_size, 1, head->size);
}

static void backward_head(void *context, size_t index, struct core *core)
{
    const struct job *job = context;
    struct head head = find_head(job->attention, index, core);
    float *gradients = job->out + (head.queries - job->attention->qkv);
    const float *keys_across = pack_across(&head, head.keys);
    const float *keys_along = pack_along(&head, head.keys);
    const float *values_across = pack_across(&head, head.values);
    float *key_sums = take(&head, head.length, head.padded_size);
    float *value_sums = take(&head, head.length, head.padded_size);
    float *scores = take(&head, BAND, head.score_stride);
    float *pulls = take(&head, BAND, head.score_stride);
    float *band = take(&head, BAND, head.padded_size);

    for (size_t first = 0; first < head.length; first += BAND) {
        size_t rows = min_size(BAND, head.length - first);
        const float *queries = head.queries + first * head.stride;
        const float *incoming = job->out_gradient + head.out_offset + first * head.out_stride;

        compare(&head, scores, queries, head.stride, rows, keys_across);
        compare(&head, pulls, incoming, head.out_stride, rows, values_across);
        for (size_t i = 0; i < rows; i++)
            softmax_backward(&head, pulls + i * head.score_stride, scores + i * head.score_stride);
        spread(&head, value_sums, scores, incoming, head.out_stride, rows, first == 0, band);
        spread(&head, key_sums, pulls, queries, head.stride, rows, first == 0, band);
        blend(&head, band, pulls, rows, keys_along);
        unpad(&head, gradients + first * head.stride, band, rows);
    }
    unpad(&head, gradients + head.out_stride, key_sums, head.length);
    unpad(&head, gradients + 2 * head.out_stride, value_sums, head.length);
}

void attention_backward(struct core *core, float *qkv_gradient, const float *out_gradient,
                        const struct attention *attention)
{
    struct job job = {.attention = attention, .out = qkv_gradient, .out_gradient = out_gradient};

    core_run(core, attention->sequence_count * attention->heads, backward_head, &job);
}
