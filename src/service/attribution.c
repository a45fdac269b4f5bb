/* QUERY_ATTRIBUTE: how much each token and call adds to a label, or to a cosine similarity. */
#include "internal.h"

#include <string.h>

enum { DEFAULT_STEPS = 50, FIRST_STEPS = 9 /* with a tolerance, which adds more */ };

enum { MOST_ARGUMENTS = 32 }; /* that get a score, of one call; a system call has at most 9 */

/* A score that moves less than this has nothing to explain. */
static const double least_movement = 1e-3;

/* Shares of that movement by which the sum of the tokens' scores may miss it. */
static const double missed_when_rough = 0.1, missed_when_noise = 0.5;

static bool refuse(struct error *err, const char *param, const char *message)
{
    error_set(err, ERROR_INVALID, "%s", message);
    return error_blame(err, param);
}

static bool find_label(struct query *query, struct text name, struct error *err)
{
    return classifier_find_label(query->options.classifier, name.data, name.size, &query->label,
                                 err) ||
           error_blame(err, "label");
}

static bool read_reference(struct query *query, struct text text, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;

    if (input_prepare(&query->reference.input, tokenizer, text.data, text.size,
                      &query->readings->input_options, err))
        return true;
    error_prefix(err, "reference");
    return error_blame(err, "reference");
}

/* The path of integrated gradients runs through one sequence, or else past the encoder. */
static bool choose_method(struct query *query, struct error *err)
{
    enum attribution_method *method = &query->options.method;
    bool by_call = query->readings->input_options.form == FORM_CALLS && !query_reach(query);

    if (*method == METHOD_AUTO)
        *method = by_call ? METHOD_PROJECTION : METHOD_INTEGRATED_GRADIENTS;
    return !by_call || *method != METHOD_INTEGRATED_GRADIENTS ||
           refuse(err, "method",
                  "integrated_gradients cannot explain the form calls-1, which reads each call "
                  "apart: use projection or occlusion");
}

bool attribution_choose_target(struct query *query, struct error *err)
{
    struct query_options *options = &query->options;
    size_t most_steps = query->service->limits.steps;

    if (!choose_method(query, err))
        return false;
    if (options->overflow == OVERFLOW_WINDOW)
        return refuse(err, "overflow", "attribution reads one window: use truncate or error");
    if (options->classifier && options->reference.data)
        return refuse(err, "reference", "give a classifier or a reference, not both");
    if (options->label.data && !options->classifier)
        return refuse(err, "label", "a label needs a classifier");
    if (options->steps > most_steps) {
        error_set(err, ERROR_INVALID, "steps must be at most %zu (--max-steps)", most_steps);
        return error_blame(err, "steps");
    }
    if (options->steps == 0)
        options->steps = min_size(options->tolerance > 0 ? FIRST_STEPS : DEFAULT_STEPS, most_steps);

    query->label = query_reach(query) ? query_reach(query)->waypoints : LABEL_PREDICTED;
    if (options->label.data)
        return find_label(query, options->label, err);
    return !options->reference.data || read_reference(query, options->reference, err);
}

static const struct head *head_of(const struct query *query)
{
    return query->options.classifier ? &query->options.classifier->file->head : NULL;
}

static bool plan_integrated_gradients(struct query *query, struct query_result *result,
                                      struct error *err)
{
    const struct service_limits *limits = &query->service->limits;
    const struct query_options *options = &query->options;
    size_t affordable = limits->attribution_work / query->tokens;
    struct integrated_gradients_args args = {
        .encoder = query->readings->encoder,
        .input = sequence_of(&result->input),
        .head = head_of(query),
        .label = query->label,
        .reference = sequence_of(&query->reference.input),
        .steps = options->steps,
        .tolerance = options->tolerance,
        .most_steps = min_size(limits->steps, affordable),
    };

    if (options->steps > affordable) {
        return error_set(
            err, ERROR_TOO_LARGE,
            "%zu tokens times %zu steps pass the limit of %zu (--max-attribution-work)",
            query->tokens, options->steps, limits->attribution_work);
    }
    return job_add_integrated_gradients(query->job, &args, &result->attribution, err);
}

static bool check_occlusion_work(const struct query *query, struct error *err)
{
    size_t work = 0, most = query->service->limits.attribution_work;

    /* Calls that are read apart need no pass again. */
    if (query->readings->input_options.form == FORM_CALLS)
        return true;
    for (size_t i = 0; i < query->count; i++)
        work += query->results[i].input.tokens.count * query->results[i].input.call_count;
    return work <= most ||
           error_set(
               err, ERROR_TOO_LARGE,
               "tokens times calls come to %zu, past the limit of %zu (--max-attribution-work)",
               work, most);
}

/* Text with too many arguments to parse can still be attributed, with no scores for them. */
bool attribution_parse_arguments(struct input *input, struct error *err)
{
    if (input->form != FORM_TEXT || arguments_parse(&input->arguments, &input->program, err))
        return true;
    arguments_release(&input->arguments);
    return err->kind == ERROR_TOO_LARGE;
}

/* Fills `scores`, unless that is NULL, and returns how many there are. */
static size_t list_arguments(struct argument_score *scores, const struct input *input, size_t call)
{
    size_t index = input->calls[call].index, count = 0;

    if (index >= input->arguments.call_count)
        return 0;
    argument_for_each (argument, input->arguments.calls[index].arguments) {
        if (scores)
            scores[count].text = argument->text;
        if (++count == MOST_ARGUMENTS)
            break;
    }
    return count;
}

size_t attribution_count_arguments(const struct input *input)
{
    size_t count = 0;

    for (size_t call = 0; call < input->call_count; call++)
        count += list_arguments(NULL, input, call);
    return count;
}

static bool make_scores(struct query_result *result, struct error *err)
{
    const struct input *input = &result->input;

    result->attribution.scores = memory_new(input->tokens.count, sizeof(float), err);
    result->call_scores = memory_new(input->call_count, sizeof *result->call_scores, err);
    result->argument_scores =
        memory_new(attribution_count_arguments(input), sizeof *result->argument_scores, err);
    if (!result->attribution.scores || !result->call_scores || !result->argument_scores)
        return false;
    for (size_t call = 0, end = 0; call < input->call_count; call++) {
        size_t start = end;

        end += list_arguments(result->argument_scores + start, input, call);
        result->call_scores[call].arguments = (struct span){start, end};
    }
    return true;
}

struct argument_score *attribution_find_argument(struct query_result *result, size_t call,
                                                 struct span text)
{
    struct span own = result->call_scores[call].arguments;

    for (size_t i = own.start; i < own.end; i++) {
        if (spans_overlap(result->argument_scores[i].text, text))
            return &result->argument_scores[i];
    }
    return NULL;
}

void attribution_sum_arguments(struct query_result *result, size_t call)
{
    struct span tokens = result->input.calls[call].tokens;

    for (size_t token = tokens.start; token < tokens.end; token++) {
        struct argument_score *argument =
            attribution_find_argument(result, call, result->input.tokens.offsets[token]);

        if (argument)
            argument->score += result->attribution.scores[token];
    }
}

void attribution_sum_call(struct query_result *result, size_t call)
{
    const struct input_call *own = &result->input.calls[call];

    result->call_scores[call].whole = attribution_sum(&result->attribution, own->tokens);
    result->call_scores[call].name = attribution_sum(&result->attribution, own->name_tokens);
}

bool attribution_plan(struct query *query, struct query_result *result, struct error *err)
{
    struct query_result *reference = &query->reference;
    bool first = result == query->results;

    if (!make_scores(result, err))
        return false;
    if (query_reach(query))
        return query_reach(query)->width == 0 || pooling_plan_terms(query, result, err);
    if (query->options.method == METHOD_INTEGRATED_GRADIENTS)
        return plan_integrated_gradients(query, result, err);

    /* The other methods take forward passes alone, and need the reference's mean once. */
    if (first && reference->input.tokens.count > 0 &&
        !pooling_plan(query, reference, POOLING_MEAN, err))
        return false;
    if (query->options.method == METHOD_PROJECTION)
        return result->input.form == FORM_CALLS ? pooling_plan_terms(query, result, err)
                                                : pooling_plan(query, result, POOLING_TOKENS, err);
    return (!first || check_occlusion_work(query, err)) && occlusion_plan(query, result, err);
}

static bool find_scores(const struct query *query, struct query_result *result, struct error *err)
{
    const struct input *input = &result->input;
    const struct vectors *states = &result->vectors;
    struct target target = {head_of(query), query->label, query->reference.vectors.values,
                            states->width};

    if (query_reach(query))
        return reach_attribution_finish(query, result, err);
    if (query->options.method == METHOD_OCCLUSION)
        return occlusion_finish(result, target, err);
    if (input->form == FORM_CALLS)
        pooling_finish_terms(result);
    if (query->options.method == METHOD_PROJECTION &&
        !attribute_by_projection(&result->attribution, target, states->values, states->count, err))
        return false;
    for (size_t i = 0; i < input->call_count; i++) {
        attribution_sum_call(result, i);
        attribution_sum_arguments(result, i);
    }
    return true;
}

/* Only integrated gradients are an estimate. The other methods' scores are exact, and may cancel.
 */
static double movement_of(const struct query *query, const struct query_result *result)
{
    const struct attribution *attribution = &result->attribution;
    double sum = 0;

    if (query->options.method == METHOD_INTEGRATED_GRADIENTS)
        return fabs(attribution->score - attribution->baseline_score);
    for (size_t i = 0; i < result->input.tokens.count; i++)
        sum += fabsf(attribution->scores[i]);
    return sum;
}

static bool judge_scores(const struct query *query, struct query_result *result, struct error *err)
{
    const struct query_options *options = &query->options;
    double moved = movement_of(query, result), delta = result->attribution.delta;
    double missed = options->method == METHOD_INTEGRATED_GRADIENTS ? fabs(delta) : 0;
    char *warning;

    result->reliable = moved >= least_movement && missed <= missed_when_noise * moved;
    if (moved < least_movement)
        warning = memory_format(
            err, "the score hardly moved (by %.2g), so there is nothing to explain", moved);
    else if (missed > missed_when_rough * moved)
        warning = memory_format(err,
                                "the scores have not converged: delta is %.2g of a change of %.2g; "
                                "try a tolerance, more steps or occlusion",
                                delta, moved);
    else if (options->tolerance > 0 && missed > options->tolerance)
        warning = memory_format(err, "delta is still %.2g, past the tolerance, after %zu steps",
                                delta, result->attribution.steps);
    else
        return true;
    return input_warn(&result->input, warning, err);
}

bool attribution_finish(const struct query *query, struct query_result *result, struct error *err)
{
    return find_scores(query, result, err) && judge_scores(query, result, err);
}
