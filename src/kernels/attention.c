#include "head.h"

/* Beyond this, an even share of 15 bits is too coarse a weight. */
enum { LONGEST_INT16 = 2048 };

struct job {
    const struct attention *attention;
    float *out;
    size_t parts; /* into which each head's queries are cut, when cores outnumber heads */
};

static void attend_in_f32(struct attention_head *head, float *out, struct span queries)
{
    const struct kernels *kernels = head->kernels;
    const float *keys = head_pack_across(head, head->keys);
    const float *values = head_pack_along(head, head->values);
    float *scores = head_take(head, BAND, head->score_stride);
    float *blended = head_take(head, BAND, head->padded_size);
    float sums[BAND];

    for (size_t first = queries.start; first < queries.end; first += BAND) {
        size_t rows = min_size(BAND, queries.end - first);
        const float *band = head->queries + first * head->stride;
        struct multiplication compare = head_compare(head, scores, band, head->stride, rows, keys);
        struct multiplication blend = head_blend(head, blended, scores, rows, values);

        kernels->multiply(&compare);
        for (size_t i = 0; i < rows; i++) {
            float *row = scores + i * head->score_stride;

            sums[i] = kernels->exponentiate(row, head->scale, head->length);
            head_drop(head, row, first + i);
        }
        kernels->multiply(&blend);
        for (size_t i = 0; i < rows; i++) {
            head_unpad(head, out + (first + i) * head->out_stride, blended + i * head->padded_size,
                       1 / sums[i]);
        }
    }
}

static void attend(void *context, size_t index, struct compute_context *ctx)
{
    const struct job *job = context;
    struct attention_head head = find_head(job->attention, index / job->parts, ctx);
    size_t share = round_up(divide_up(head.length, job->parts), BAND);
    size_t start = index % job->parts * share;
    struct span queries = {start, min_size(start + share, head.length)};

    if (queries.start >= queries.end)
        return;
    if (job->attention->approximate && head.kernels->pairs_are_faster && head.size % 2 == 0 &&
        head.length <= LONGEST_INT16)
        attend_in_int16(&head, job->out + head.out_offset, queries);
    else
        attend_in_f32(&head, job->out + head.out_offset, queries);
}

void attention_forward(struct compute_context *ctx, float *out, const struct attention *attention)
{
    size_t heads = attention->sequence_count * attention->heads;
    struct job job = {
        .attention = attention,
        .out = out,
        .parts = divide_up(ctx->backend->choices.threads, heads),
    };

    parallel_for(ctx, heads * job.parts, attend, &job);
}
