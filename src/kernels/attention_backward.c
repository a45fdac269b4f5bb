/* The probabilities cost less to compute again, band by band, than to keep. */
#include "head.h"

struct job {
    const struct attention *attention;
    float *qkv_gradient;
    const float *out_gradient;
};

static void multiply(const struct attention_head *head, struct multiplication m)
{
    head->kernels->multiply(&m);
}

/* sums[length][padded_size] += weightsᵀ × band: what each key or value gets from these rows. */
static void spread(const struct attention_head *head, float *sums, const float *weights,
                   const float *band, size_t stride, size_t rows, bool first, float *panels)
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

/* Turns `scores` into the weights of the values, and `gradient` from theirs into the scores'. */
static void softmax_backward(const struct attention_head *head, float *gradient, float *scores,
                             size_t query)
{
    float share = 1 / head->kernels->exponentiate(scores, head->scale, head->length);

    head_drop(head, gradient, query);
    head->kernels->softmax_backward(gradient, scores, share, head->scale, head->length);
    head_drop(head, scores, query);
}

static void unpad(const struct attention_head *head, float *out, const float *padded, size_t rows)
{
    for (size_t i = 0; i < rows; i++)
        head_unpad(head, out + i * head->stride, padded + i * head->padded_size, 1);
}

static void backward_head(void *context, size_t index, struct compute_context *ctx)
{
    const struct job *job = context;
    struct attention_head head = find_head(job->attention, index, ctx);
    float *gradients = job->qkv_gradient + (head.queries - job->attention->qkv);
    const float *keys_across = head_pack_across(&head, head.keys);
    const float *keys_along = head_pack_along(&head, head.keys);
    const float *values_across = head_pack_across(&head, head.values);
    float *key_sums = head_take(&head, head.length, head.padded_size);
    float *value_sums = head_take(&head, head.length, head.padded_size);
    float *scores = head_take(&head, BAND, head.score_stride);
    float *pulls = head_take(&head, BAND, head.score_stride);
    float *band = head_take(&head, BAND, head.padded_size);

    for (size_t first = 0; first < head.length; first += BAND) {
        size_t rows = min_size(BAND, head.length - first);
        const float *queries = head.queries + first * head.stride;
        const float *incoming = job->out_gradient + head.out_offset + first * head.out_stride;

        multiply(&head, head_compare(&head, scores, queries, head.stride, rows, keys_across));
        multiply(&head, head_compare(&head, pulls, incoming, head.out_stride, rows, values_across));
        for (size_t i = 0; i < rows; i++) {
            softmax_backward(&head, pulls + i * head.score_stride, scores + i * head.score_stride,
                             first + i);
        }
        spread(&head, value_sums, scores, incoming, head.out_stride, rows, first == 0, band);
        spread(&head, key_sums, pulls, queries, head.stride, rows, first == 0, band);
        multiply(&head, head_blend(&head, band, pulls, rows, keys_along));
        unpad(&head, gradients + first * head.stride, band, rows);
    }
    unpad(&head, gradients + head.out_stride, key_sums, head.length);
    unpad(&head, gradients + 2 * head.out_stride, value_sums, head.length);
}

void attention_backward(struct compute_context *ctx, float *qkv_gradient, const float *out_gradient,
                        const struct attention *attention)
{
    struct job job = {attention, qkv_gradient, out_gradient};

    parallel_for(ctx, attention->sequence_count * attention->heads, backward_head, &job);
}
