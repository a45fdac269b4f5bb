/*
 * The engine pools within one window. So a vector whose tokens lie in several windows is asked for
 * in fragments, and the fragments are then averaged by their lengths.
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

    if (pooling == POOLING_MEAN) {
        add_fragment(vectors, 0, (struct span){0, window->count});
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
    size_t rows = 0;

    if (vectors->fragment_count == vectors->count)
        return;
    for (size_t i = 0; i < vectors->fragment_count; i++) {
        bool continues = i > 0 && vectors->owners[i] == vectors->owners[i - 1];
        float *mean = vectors->values + vectors->owners[i] * vectors->width;
        const float *fragment = vectors->values + i * vectors->width;

        rows = (continues ? rows : 0) + span_length(vectors->fragments[i]);

        double share = (double)span_length(vectors->fragments[i]) / (double)rows;
        for (size_t k = 0; k < vectors->width; k++)
            mean[k] = (float)((1 - share) * mean[k] + share * fragment[k]);
    }
}
