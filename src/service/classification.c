/*
 * QUERY_CLASSIFY. A list of classifiers has a query for each, chained by `next`. Those that read a
 * program in the same way share the input, the features and the vectors of one, their `reader`.
 */
#include "internal.h"

#include <stdlib.h>

static bool reads_alike(const struct query *a, const struct query *b)
{
    return query_encoder(a) == query_encoder(b) && !query_reach(a) == !query_reach(b) &&
           a->input_options.form == b->input_options.form &&
           a->input_options.max_tokens == b->input_options.max_tokens;
}

struct query *classification_find_reader(struct query *first, const struct query *query)
{
    while (!reads_alike(first, query))
        first = first->next;
    return first;
}

static bool needs_vectors(const struct query *reader)
{
    for (const struct query *query = reader; query; query = query->next) {
        if (query->reader == reader && (!query_reach(query) || query_reach(query)->width > 0))
            return true;
    }
    return false;
}

bool classification_plan(struct query *first, struct error *err)
{
    bool ok = true;

    for (struct query *query = first; ok && query; query = query->next) {
        enum pooling_kind pooling = query_reach(query) ? POOLING_CALLS : POOLING_MEAN;

        if (!needs_vectors(query))
            continue;
        ok = job_use_encoder(first->job, query_encoder(query), err);
        for (size_t i = 0; ok && i < query->count; i++)
            ok = pooling_plan(first, &query->results[i], pooling, err);
    }
    return ok;
}

static bool predict_reach(const struct reach_model *model, struct query_result *result,
                          const struct query_result *read, const struct features *features,
                          struct error *err)
{
    double *call_logits = memory_new(features->call_count, model->steps * sizeof(double), err);
    double logits[REACH_MOST_STEPS];

    if (!call_logits)
        return false;
    for (size_t i = 0; i < features->call_count; i++) {
        struct span own = features->calls[i];

        reach_call_logits(model, call_logits + i * model->steps, features->hashes + own.start,
                          span_length(own),
                          model->width > 0 ? read->vectors.values + i * model->width : NULL);
    }
    reach_pool(model, logits, call_logits, features->call_count);
    free(call_logits);

    struct reach_prediction prediction = reach_predict(model, result->probabilities, logits);
    result->label = prediction.label;
    result->skip = prediction.skip;
    return true;
}

/* `features` are extracted at their first use. */
static bool predict(const struct query *query, size_t program, struct features *features,
                    struct error *err)
{
    const struct classifier *classifier = query->options.classifier;
    struct query_result *result = &query->results[program];
    struct query_result *read = &query->reader->results[program];

    result->probabilities = memory_new(classifier->label_count, sizeof(double), err);
    if (!result->probabilities)
        return false;
    if (query_reach(query)) {
        return (features->calls || features_extract(features, &read->input.arguments, err)) &&
               predict_reach(query_reach(query), result, read, features, err);
    }
    if (result == read)
        pooling_finish(&read->vectors);
    result->label =
        head_predict(&classifier->file->head, result->probabilities, read->vectors.values);
    return true;
}

bool classification_finish(struct query *first, size_t program, struct error *err)
{
    struct features features = {0};
    bool ok = true;

    for (const struct query *query = first; ok && query; query = query->next)
        ok = predict(query, program, &features, err);
    features_release(&features);
    return ok;
}
