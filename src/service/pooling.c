/*
 * The engine pools within one window. So a vector whose tokens lie in several windows is asked for
 * in fragments, and the fragments are then averaged by their lengths. In FORM_CALLS a call's vector
 * is the mean of its whole window, and the program's is the plain mean of those.
 */
#include "internal.h"

static void add_fragment(struct vectors *vectors, size_t owner, struct span rows)
{
    vectors->fragments[vectors->fragment_count] = rows;
    vectors->owners[vectors->fragment_count++] = owner;
}

size_t pooling_vector_count(const struct input *input, enum pooling_kind pooling)
{
    if (pooling == POOLING_MEAN)
        return 1;
    return pooling == POOLING_CALLS ? input->call_count : input->tokens.count;
}

/* The post-processor's tokens are in every window, and count only at the program's two ends. */
static struct span tokens_of_window(const struct input *input, size_t index)
{
    struct span tokens = input->windows[index].tokens;

    if (index == 0)
        tokens.start = 0;
    if (index == input->window_count - 1)
        tokens.end = input->tokens.count;
    return tokens;
}

static void add_fragments(struct vectors *vectors, const struct input *input, size_t index,
                          enum pooling_kind pooling)
{
    const struct input_window *window = &input->windows[index];
    struct span held = tokens_of_window(input, index);
    size_t offset = window->tokens.start - input->tokens.leading;
    size_t first = vectors->fragment_count > 0 ? vectors->owners[vectors->fragment_count - 1] : 0;

    if (pooling == POOLING_MEAN || (pooling == POOLING_CALLS && input->form == FORM_CALLS)) {
        add_fragment(vectors, pooling == POOLING_MEAN ? 0 : index, (struct span){0, window->count});
        return;
    }
    for (size_t owner = first; owner < vectors->count; owner++) {
        struct span tokens =
            pooling == POOLING_CALLS ? input->calls[owner].tokens : (struct span){owner, owner + 1};
        size_t start = max_size(tokens.start, held.start);
        size_t end = min_size(tokens.end, held.end);

        if (tokens.start >= held.end)
            break;
        if (start < end)
            add_fragment(vectors, owner, (struct span){start - offset, end - offset});
    }
}

bool pooling_plan(struct query *query, struct query_result *result, enum pooling_kind pooling,
                  struct error *err)
{
    const struct input *input = &result->input;
    struct vectors *vectors = &result->vectors;
    size_t width = query->service->model->config.hidden;
    size_t count = pooling_vector_count(input, pooling);
    size_t most_fragments = count + input->window_count - 1;

    *vectors = (struct vectors){
        .values = memory_new(most_fragments, width * sizeof(float), err),
        .count = count,
        .width = width,
        .fragments = memory_new(most_fragments, sizeof(struct span), err),
        .owners = memory_new(most_fragments, sizeof(size_t), err),
        .unweighted = input->form == FORM_CALLS,
    };
    if (!vectors->values || !vectors->fragments || !vectors->owners)
        return false;

    for (size_t i = 0; i < input->window_count; i++) {
        size_t first = vectors->fragment_count;

        add_fragments(vectors, input, i, pooling);

        struct pooling window = {
            .out = vectors->values + first * width,
            .sequence = {input->windows[i].ids, input->windows[i].count},
            .spans = vectors->fragments + first,
            .span_count = vectors->fragment_count - first,
        };
        if (window.span_count > 0 && !job_add_pooling(query->job, &window, err))
            return false;
    }
    return true;
}

/* A running mean, in place: no vector lies after its first fragment. */
void pooling_finish(struct vectors *vectors)
{
    size_t total = 0;

    if (vectors->fragment_count == vectors->count)
        return;
    for (size_t i = 0; i < vectors->fragment_count; i++) {
        bool continues = i > 0 && vectors->owners[i] == vectors->owners[i - 1];
        float *mean = vectors->values + vectors->owners[i] * vectors->width;
        const float *fragment = vectors->values + i * vectors->width;
        size_t weight = vectors->unweighted ? 1 : span_length(vectors->fragments[i]);

        total = (continues ? total : 0) + weight;

        double share = (double)weight / (double)total;
        for (size_t k = 0; k < vectors->width; k++)
            mean[k] = (float)((1 - share) * mean[k] + share * fragment[k]);
    }
}

/* A call's first and last tokens take in the special tokens beside them, whose own rows stay 0. */
bool pooling_plan_terms(struct query *query, struct query_result *result, struct error *err)
{
    const struct input *input = &result->input;
    struct vectors *vectors = &result->vectors;
    size_t width = query->service->model->config.hidden, count = input->tokens.count;

    *vectors = (struct vectors){
        .values = memory_new(count, width * sizeof(float), err),
        .count = count,
        .width = width,
        .fragments = memory_new(count, sizeof(struct span), err),
        .fragment_count = count,
    };

    bool ok = vectors->values && vectors->fragments;
    for (size_t i = 0; ok && i < input->window_count; i++) {
        const struct input_window *window = &input->windows[i];
        struct span *rows = vectors->fragments + window->tokens.start;
        size_t own = span_length(window->tokens), leading = input->tokens.leading;

        for (size_t k = 0; k < own; k++)
            rows[k] = (struct span){k > 0 ? leading + k : 0, leading + k + 1};
        rows[own - 1].end = window->count;
        ok = job_add_pooling(query->job,
                             &(struct pooling){vectors->values + window->tokens.start * width,
                                               {window->ids, window->count},
                                               rows,
                                               own},
                             err);
    }
    return ok;
}

void pooling_finish_terms(struct query_result *result)
{
    const struct input *input = &result->input;
    struct vectors *vectors = &result->vectors;

    for (size_t i = 0; i < input->window_count; i++) {
        const struct input_window *window = &input->windows[i];
        float per_row = (float)vectors->count / (float)(input->window_count * window->count);

        for (size_t token = window->tokens.start; token < window->tokens.end; token++) {
            float scale = per_row * (float)span_length(vectors->fragments[token]);

            for (size_t k = 0; k < vectors->width; k++)
                vectors->values[token * vectors->width + k] *= scale;
        }
    }
}
