/* The steps that query.c hands to the files beside it. */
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

bool classification_borrow_scorers(struct query *query, struct error *err);
bool classification_weigh(struct query_result *read, const struct scorer *scorer,
                          struct error *err);
bool classification_plan(struct query *query, struct error *err);
bool classification_finish(const struct query *query, size_t program, struct error *err);

/* Loads the head, and sets the query's rows and its `top` from the options. */
bool coverage_choose(struct query *query, struct error *err);
bool coverage_finish(const struct query *query, struct error *err);
void coverage_unload(struct served_head *served);

/* Checks the options, and sets the query's label or reference from them. */
bool attribution_choose_target(struct query *query, struct error *err);
bool attribution_plan(struct query *query, struct query_result *result, struct error *err);
bool attribution_finish(const struct query *query, struct query_result *result, struct error *err);

/* Parses the arguments of an input in FORM_TEXT. Those of a call that get scores are counted. */
bool attribution_parse_arguments(struct input *input, struct error *err);
size_t attribution_count_arguments(const struct input *input);

/* The first top-level argument of the call that overlaps `text`, or NULL. */
struct argument_score *attribution_find_argument(struct query_result *result, size_t call,
                                                 struct span text);

/* Both add up the scores of a call's tokens. */
void attribution_sum_arguments(struct query_result *result, size_t call);
void attribution_sum_call(struct query_result *result, size_t call);

bool reach_attribution_finish(const struct query *query, struct query_result *result,
                              struct error *err);

size_t occlusion_passes(const struct input *input);
bool occlusion_plan(struct query *query, struct query_result *result, struct error *err);
bool occlusion_finish(struct query_result *result, struct target target, struct error *err);
void occlusion_score_call(struct query_result *result, size_t call, double loss);

static inline struct sequence sequence_of(const struct input *input)
{
    return (struct sequence){input->tokens.ids, input->tokens.count};
}
