/* POST /v1/attribute */
#include "endpoint.h"
#include "operation.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_STEPS = 50, TOKEN_SIZE = 96 };

static bool projects(const struct query *query)
{
    return query->options.method == METHOD_PROJECTION;
}

static bool refuse(struct error *err, const char *param, const char *message)
{
    error_set(err, ERROR_INVALID, "%s", message);
    return error_blame(err, param);
}

static bool check_options(struct query *query, struct error *err)
{
    struct query_options *options = &query->options;
    size_t most_steps = query->service->limits.steps;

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
        options->steps = min_size(DEFAULT_STEPS, most_steps);
    return true;
}

static bool find_label(struct query *query, struct text name, struct error *err)
{
    const struct head *head = query_head(query);

    for (query->label = 0; query->label < head->label_count; query->label++) {
        const char *known = head->labels[query->label].name;

        if (strlen(known) == name.size && memcmp(known, name.data, name.size) == 0)
            return true;
    }
    error_set(err, ERROR_INVALID, "the classifier %s has no label \"%.100s\"",
              query->options.classifier->name, name.data);
    return error_blame(err, "label");
}

static bool read_reference(struct query *query, struct text text, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;

    if (input_prepare(&query->reference.input, tokenizer, text.data, text.size, &query->reading,
                      err))
        return true;
    error_prefix(err, "reference");
    return error_blame(err, "reference");
}

static bool begin(struct query *query, struct error *err)
{
    const struct query_options *options = &query->options;

    query->label = LABEL_PREDICTED;
    return check_options(query, err) &&
           (!options->label.data || find_label(query, options->label, err)) &&
           (!options->reference.data || read_reference(query, options->reference, err));
}

/*
 * A call comes twice, in `calls` and in `syscalls`. A projection holds every token's state until it
 * replies, and that counts too.
 */
static size_t reply_size(const struct query *query, const struct input *input)
{
    size_t state_size = projects(query) ? query_width(query) * sizeof(float) : 0;

    return input->tokens.count * (TOKEN_SIZE + state_size) + 2 * calls_size(input);
}

static bool plan_projection(struct query *query, struct item *item, struct error *err)
{
    struct item *reference = &query->reference;

    if (item == query->items && reference->input.tokens.count > 0 &&
        !query_pool(query, reference, POOLING_MEAN, err))
        return false;
    return query_pool(query, item, POOLING_TOKENS, err);
}

static struct sequence sequence_of(const struct input *input)
{
    return (struct sequence){input->tokens.ids, input->tokens.count};
}

static bool plan_integration(struct query *query, struct item *item, struct error *err)
{
    const struct service_limits *limits = &query->service->limits;
    const struct query_options *options = &query->options;
    size_t affordable = limits->attribution_work / query->tokens;
    struct integrated_gradients_args plan = {
        .encoder = query_encoder(query),
        .input = sequence_of(&item->input),
        .head = query_head(query),
        .label = query->label,
        .reference = sequence_of(&query->reference.input),
        .steps = options->steps,
        /* All the rounds of doubling come to less than three times the last. */
        .most_steps = min_size(limits->steps, affordable / 3),
        .tolerance = options->tolerance > 0 ? options->tolerance : INFINITY,
    };

    if (options->steps > affordable) {
        return error_set(
            err, ERROR_TOO_LARGE,
            "%zu tokens times %zu steps pass the limit of %zu (--max-attribution-work)",
            query->tokens, options->steps, limits->attribution_work);
    }
    return job_add_integrated_gradients(query->job, &plan, &item->attribution, err);
}

static bool plan(struct query *query, struct item *item, struct error *err)
{
    item->attribution.scores = memory_new(item->input.tokens.count, sizeof(float), err);
    if (!item->attribution.scores)
        return false;
    return projects(query) ? plan_projection(query, item, err) : plan_integration(query, item, err);
}

static bool finish(struct query *query, struct item *item, struct error *err)
{
    struct target target = {query_head(query), query->label, query->reference.vectors.values,
                            query_width(query)};

    return !projects(query) ||
           attribute_by_projection(&item->attribution, target, item->vectors.values,
                                   item->vectors.count, err);
}

static void write_token(const struct query *query, const struct item *item, size_t index,
                        struct buffer *out)
{
    const struct tokens *tokens = &item->input.tokens;
    struct span source = program_source_span(&item->input.program, tokens->offsets[index]);
    struct buffer text = {0};
    struct error err;

    if (!tokenizer_decode(query->service->model->tokenizer, &text, &tokens->ids[index], 1, false,
                          &err))
        out->failed = true;
    buffer_printf(out, "{\"id\":%u,\"text\":", tokens->ids[index]);
    json_write_string(out, text.data, text.size);
    buffer_printf(out, ",\"start\":%zu,\"end\":%zu,\"score\":%.9g}", source.start, source.end,
                  item->attribution.scores[index]);
    buffer_release(&text);
}

static void write_target(const struct query *query, const struct item *item, struct buffer *out)
{
    const struct attribution *result = &item->attribution;
    const struct head *head = query_head(query);

    buffer_printf(out, "\"score\":%.9g,\"baseline_score\":%.9g,\"delta\":%.9g", result->score,
                  result->baseline_score, result->delta);
    if (!projects(query))
        buffer_printf(out, ",\"steps\":%zu", result->steps);
    if (query->options.tolerance > 0) {
        bool converged = fabs(result->delta) <= query->options.tolerance;

        buffer_printf(out, ",\"converged\":%s", converged ? "true" : "false");
    }
    if (query->reference.input.tokens.truncated)
        buffer_puts(out, ",\"reference_truncated\":true");
    if (head) {
        buffer_puts(out, ",\"label\":");
        json_write(out, json_string(head->labels[result->label].name));
        buffer_puts(out, ",\"predicted\":");
        json_write(out, json_string(head->labels[result->predicted].name));
    }
}

static void write_result(const struct query *query, const struct item *item, struct buffer *out)
{
    const struct input *input = &item->input;

    write_target(query, item, out);
    buffer_puts(out, ",\"tokens\":[");
    for (size_t i = 0; i < input->tokens.count; i++) {
        json_write_separator(out, i);
        write_token(query, item, i, out);
    }
    buffer_puts(out, "],\"calls\":[");
    for (size_t i = 0; i < input->call_count; i++) {
        const struct input_call *call = &input->calls[i];

        json_write_separator(out, i);
        buffer_puts(out, "{");
        write_call(out, input, call);
        buffer_printf(out, ",\"score\":%.9g,\"name_score\":%.9g}",
                      attribution_sum(&item->attribution, call->tokens),
                      attribution_sum(&item->attribution, call->name_tokens));
    }
    buffer_puts(out, "]");
}

const struct attribution *query_attribution(const struct query *query, size_t index)
{
    return &query->items[index].attribution;
}

bool query_rank(const struct query *query, struct ranking *ranking, struct error *err)
{
    for (const struct item *item = query->items; item < query->items + query->count; item++) {
        const struct input *input = &item->input;

        if (query->options.only_predicted && item->attribution.label != item->attribution.predicted)
            continue;
        for (size_t i = 0; i < input->call_count; i++) {
            const struct input_call *call = &input->calls[i];

            if (!ranking_add(ranking, input->program.text.data + call->name.start,
                             span_length(call->name),
                             attribution_sum(&item->attribution, call->name_tokens), err))
                return false;
        }
    }
    return true;
}

static bool respond(struct call *call, struct error *err)
{
    struct ranking ranking = {0};
    bool ok = query_rank(call->query, &ranking, err);

    if (ok) {
        write_results(call);
        buffer_puts(&call->reply, ",\"syscalls\":");
        json_write(&call->reply, ranking_table(&ranking));
        buffer_puts(&call->reply, "}");
    }
    ranking_release(&ranking);
    return ok;
}

const struct operation attribute_operation = {
    .begin = begin,
    .reply_size = reply_size,
    .plan = plan,
    .finish = finish,
    .write = write_result,
};

const struct endpoint attribute_endpoint = {
    .fields = TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(CLASSIFIER) | TAKES(LABEL) |
              TAKES(REFERENCE) | TAKES(METHOD) | TAKES(STEPS) | TAKES(TOLERANCE) |
              TAKES(ONLY_PREDICTED),
    .operation = &attribute_operation,
    .prepare = prepare_programs,
    .respond = respond,
};
