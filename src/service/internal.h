/* The steps that query.c hands to pooling.c and attribution.c, and that to occlusion.c. */
#pragma once

#include "syzencoder/service/query.h"

size_t pooling_vector_count(const struct input *input, enum pooling_kind pooling);

/* Asks the query's job for `result->vectors`. */
bool pooling_plan(struct query *query, struct query_result *result, enum pooling_kind pooling,
                  struct error *err);

/* Completes the vectors once the job has run. Harmless if none were planned. */
void pooling_finish(struct vectors *vectors);

/* In FORM_CALLS: a vector for each token, scaled so that their plain mean is the program's. */
bool pooling_plan_terms(struct query *query, struct query_result *result, struct error *err);
void pooling_finish_terms(struct query_result *result);

/* Checks the options, and sets the query's label or reference from them. */
bool attribution_choose_target(struct query *query, struct error *err);
bool attribution_plan(struct query *query, struct query_result *result, struct error *err);
bool attribution_finish(const struct query *query, struct query_result *result, struct error *err);

size_t occlusion_passes(const struct input *input);
bool occlusion_plan(struct query *query, struct query_result *result, struct error *err);
bool occlusion_finish(struct query_result *result, struct target target, struct error *err);

static inline struct sequence sequence_of(const struct input *input)
{
    return (struct sequence){input->tokens.ids, input->tokens.count};
}

static inline const struct encoder *query_encoder(const struct query *query)
{
    const struct classifier *classifier = query->options.classifier;

    return classifier ? classifier->encoder : engine_encoder(query->service->engine);
}
