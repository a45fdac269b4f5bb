#include "syzencoder/wire/result.h"

#include "syzencoder/base/floats.h"

#include <math.h>
#include <nettle/base64.h>
#include <string.h>

static const char *boolean(bool value)
{
    return value ? "true" : "false";
}

static void write_text(struct buffer *out, const char *name)
{
    json_write_string(out, name, strlen(name));
}

static void write_call_scores(struct buffer *out, const struct query_result *result, size_t call)
{
    const struct call_score *own = &result->call_scores[call];

    buffer_printf(out, ",\"score\":%.9g,\"name_score\":%.9g,\"arguments\":[", own->whole,
                  own->name);
    for (size_t i = 0; i < span_length(own->arguments); i++) {
        const struct argument_score *argument = &result->argument_scores[own->arguments.start + i];
        struct span source = program_source_span(&result->input.program, argument->text);

        json_write_separator(out, i);
        buffer_printf(out, "{\"index\":%zu,\"start\":%zu,\"end\":%zu,\"score\":%.9g}", i,
                      source.start, source.end, argument->score);
    }
    buffer_puts(out, "]");
}

/* Places each call in the text as sent, with its scores if it has any. */
static void write_calls(struct buffer *out, const struct query_result *result)
{
    const struct input *input = &result->input;

    buffer_puts(out, ",\"calls\":[");
    for (size_t i = 0; i < input->call_count; i++) {
        const struct input_call *call = &input->calls[i];

        json_write_separator(out, i);
        buffer_printf(out, "{\"index\":%zu,\"name\":", call->index);
        json_write_string(out, input->program.text.data + call->name.start,
                          span_length(call->name));
        buffer_printf(out, ",\"start\":%zu,\"end\":%zu", call->source.start, call->source.end);
        if (result->call_scores)
            write_call_scores(out, result, i);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void write_tokens(struct buffer *out, const struct tokenizer *tokenizer,
                         const struct input *input)
{
    const struct tokens *tokens = &input->tokens;

    buffer_puts(out, "\"ids\":[");
    for (size_t i = 0; i < tokens->count; i++)
        buffer_printf(out, "%s%u", i > 0 ? "," : "", tokens->ids[i]);

    buffer_puts(out, "],\"pieces\":[");
    for (size_t i = 0; i < tokens->count; i++) {
        const char *piece = tokenizer_piece(tokenizer, tokens->ids[i]);

        json_write_separator(out, i);
        json_write_string(out, piece, piece ? strlen(piece) : 0);
    }

    buffer_puts(out, "],\"offsets\":[");
    for (size_t i = 0; i < tokens->count; i++) {
        struct span source = program_source_span(&input->program, tokens->offsets[i]);

        buffer_printf(out, "%s[%zu,%zu]", i > 0 ? "," : "", source.start, source.end);
    }
    buffer_puts(out, "]");
}

static void write_base64(struct buffer *out, const float *vector, size_t width)
{
    size_t size = width * sizeof *vector;

    buffer_puts(out, "\"");

    char *text = buffer_extend(out, BASE64_ENCODE_RAW_LENGTH(size));
    if (text)
        base64_encode_raw(text, size, (const uint8_t *)vector);
    buffer_puts(out, "\"");
}

static void write_embeddings(struct buffer *out, const struct query_options *options,
                             const struct query_result *result)
{
    const struct vectors *vectors = &result->vectors;
    bool single = options->pooling == POOLING_MEAN;

    buffer_puts(out, single ? "\"embedding\":" : "\"embeddings\":[");
    for (size_t i = 0; i < vectors->count; i++) {
        const float *vector = vectors->values + i * vectors->width;

        json_write_separator(out, i);
        if (options->encoding == ENCODING_FLOAT)
            json_write_floats(out, vector, vectors->width);
        else
            write_base64(out, vector, vectors->width);
    }
    buffer_puts(out, single ? "" : "]");
    if (options->pooling == POOLING_CALLS)
        write_calls(out, result);
}

static void write_probabilities(struct buffer *out, const struct classifier *classifier,
                                const double *probabilities)
{
    buffer_puts(out, "{");
    for (size_t i = 0; i < classifier->label_count; i++) {
        json_write_separator(out, i);
        write_text(out, classifier->labels[i].name);
        buffer_puts(out, ":");
        json_write_real(out, probabilities[i]);
    }
    buffer_puts(out, "}");
}

void wire_write_probabilities(struct buffer *out, const struct query *query,
                              const struct query_result *result)
{
    write_probabilities(out, query->options.classifier, result->probabilities);
}

static void write_scored_tokens(struct buffer *out, const struct tokenizer *tokenizer,
                                const struct query_result *result)
{
    const struct tokens *tokens = &result->input.tokens;

    buffer_puts(out, ",\"tokens\":[");
    for (size_t i = 0; i < tokens->count; i++) {
        struct span source = program_source_span(&result->input.program, tokens->offsets[i]);
        struct buffer text = {0};
        struct error err;

        if (!tokenizer_decode(tokenizer, &text, &tokens->ids[i], 1, false, &err))
            out->failed = true;
        json_write_separator(out, i);
        buffer_printf(out, "{\"id\":%u,\"text\":", tokens->ids[i]);
        json_write_string(out, text.data, text.size);
        buffer_printf(out, ",\"start\":%zu,\"end\":%zu,\"score\":%.9g}", source.start, source.end,
                      result->attribution.scores[i]);
        buffer_release(&text);
    }
    buffer_puts(out, "]");
}

static void write_attribution(struct buffer *out, const struct query *query,
                              const struct query_result *result)
{
    const struct query_options *options = &query->options;
    const struct attribution *attribution = &result->attribution;

    buffer_printf(out, "\"score\":%.9g,\"baseline_score\":%.9g,\"delta\":%.9g", attribution->score,
                  attribution->baseline_score, attribution->delta);
    buffer_printf(out, ",\"reliable\":%s", boolean(result->reliable));
    if (options->method == METHOD_INTEGRATED_GRADIENTS)
        buffer_printf(out, ",\"steps\":%zu", attribution->steps);
    if (options->tolerance > 0)
        buffer_printf(out, ",\"converged\":%s",
                      boolean(fabs(attribution->delta) <= options->tolerance));
    if (query->reference.input.tokens.truncated)
        buffer_puts(out, ",\"reference_truncated\":true");
    if (options->classifier) {
        buffer_puts(out, ",\"label\":");
        write_text(out, options->classifier->labels[attribution->label].name);
        buffer_puts(out, ",\"predicted\":");
        write_text(out, options->classifier->labels[attribution->predicted].name);
    }
    write_scored_tokens(out, query->service->model->tokenizer, result);
    write_calls(out, result);
}

static void write_functions(struct buffer *out, const struct query *query,
                            const struct query_result *result)
{
    buffer_puts(out, "\"functions\":[");
    for (size_t i = 0; i < query->options.top; i++) {
        json_write_separator(out, i);
        buffer_puts(out, "{\"name\":");
        write_text(out, query->service->coverage.head.names[result->functions[i].row]);
        buffer_puts(out, ",\"probability\":");
        json_write_real(out, sigmoid(result->functions[i].logit));
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void write_summary(struct buffer *out, const struct query *query, const struct input *input)
{
    buffer_printf(out, "\"token_count\":%zu,\"truncated\":%s", input->tokens.count,
                  boolean(input->tokens.truncated));
    if (query->options.overflow == OVERFLOW_WINDOW)
        buffer_printf(out, ",\"windows\":%zu", input->window_count);
    buffer_puts(out, ",\"warnings\":[");
    for (size_t i = 0; i < input->warning_count; i++) {
        json_write_separator(out, i);
        write_text(out, input->warnings[i]);
    }
    buffer_puts(out, "]");
}

void wire_write_input_summary(struct buffer *out, const struct query *query,
                              const struct query_result *result)
{
    write_summary(out, query, &result->input);
}

static void write_answer(struct buffer *out, const struct query *query, struct query_answer answer)
{
    const struct classifier *classifier = answer.classifier;

    buffer_puts(out, "\"probabilities\":");
    write_probabilities(out, classifier, answer.probabilities);
    buffer_puts(out, ",\"label\":");
    write_text(out, classifier->labels[answer.label].name);
    if (classifier->file->kind == CLASSIFIER_REACH)
        buffer_puts(out, answer.skip ? ",\"skip\":true" : ",\"skip\":false");
    buffer_printf(out, ",\"version\":\"%s\",", classifier->version);
    write_summary(out, query, answer.input);
}

/* A score is the probability of a classifier's last label. A cut for any classifier shows. */
static void write_compact(struct buffer *out, const struct query *query, size_t program)
{
    const struct query_result *result = &query->results[program];
    const struct input *shown = &result->input;

    buffer_puts(out, "\"scores\":[");
    for (size_t i = 0; i < query->classifier_count; i++) {
        const struct query_classifier *member = &query->classifiers[i];
        const struct input *input = &query_as_read(query, program, member->reading)->input;

        json_write_separator(out, i);
        json_write_real(
            out, result->probabilities[member->first_label + member->classifier->label_count - 1]);
        shown = input->tokens.truncated ? input : shown;
    }
    buffer_puts(out, "],\"skip\":[");
    for (size_t i = 0; i < query->classifier_count; i++) {
        json_write_separator(out, i);
        buffer_puts(out, boolean(result->skip >> i & 1));
    }
    buffer_puts(out, "],");
    write_summary(out, query, shown);
}

static void write_answers(struct buffer *out, const struct query *query, size_t program)
{
    if (query->options.compact) {
        write_compact(out, query, program);
        return;
    }
    if (query->options.classifier_count == 0)
        write_answer(out, query, query_answer(query, program, 0));
    for (size_t i = 0; i < query->options.classifier_count; i++) {
        json_write_separator(out, i);
        write_text(out, query->classifiers[i].classifier->name);
        buffer_puts(out, ":{");
        write_answer(out, query, query_answer(query, program, i));
        buffer_puts(out, "}");
    }
}

void wire_write_result(struct buffer *out, const struct query *query,
                       const struct query_result *result)
{
    switch (query->kind) {
    case QUERY_TOKENIZE:
        write_tokens(out, query->service->model->tokenizer, &result->input);
        break;
    case QUERY_EMBED:
        write_embeddings(out, &query->options, result);
        break;
    case QUERY_ATTRIBUTE:
        write_attribution(out, query, result);
        break;
    case QUERY_COVERAGE:
        write_functions(out, query, result);
        break;
    case QUERY_CLASSIFY:
        write_answers(out, query, (size_t)(result - query->results));
        return;
    }
    buffer_puts(out, ",");
    write_summary(out, query, &result->input);
}

void wire_open_results(struct buffer *out, const struct service *service)
{
    buffer_puts(out, "\"model\":");
    json_write_string(out, service->model->name, strlen(service->model->name));
    buffer_puts(out, ",\"results\":[");
}

void wire_close_results(struct buffer *out, size_t tokens)
{
    buffer_printf(out, "],\"usage\":{\"tokens\":%zu}", tokens);
}

void wire_write_results(struct buffer *out, const struct query *query)
{
    if (query->kind == QUERY_CLASSIFY && query->options.classifier_count == 0)
        buffer_printf(out, "\"version\":\"%s\",", query->options.classifier->version);
    for (size_t i = 0; query->options.compact && i < query->options.classifier_count; i++)
        buffer_printf(out, "%s\"%s\"%s", i == 0 ? "\"versions\":[" : ",",
                      query->classifiers[i].classifier->version,
                      i + 1 == query->classifier_count ? "]," : "");
    wire_open_results(out, query->service);
    for (size_t i = 0; i < query->count; i++) {
        json_write_separator(out, i);
        buffer_puts(out, "{");
        wire_write_result(out, query, &query->results[i]);
        buffer_puts(out, "}");
    }
    wire_close_results(out, query->tokens);
}

void wire_write_ranking(struct buffer *out, const struct ranking *ranking)
{
    buffer_puts(out, "[");
    for (size_t i = 0; i < ranking->count; i++) {
        const struct ranking_row *row = &ranking->rows[i];

        json_write_separator(out, i);
        json_write(out, json_pack("{s:s, s:f}", "name", row->name, "weight", row->weight));
    }
    buffer_puts(out, "]");
}

json_t *wire_describe_classifier(const struct classifier *classifier)
{
    const struct classifier_file *file = classifier->file;
    const struct reach_model *reach = &file->reach;
    json_t *labels = json_array();

    for (size_t i = 0; i < classifier->label_count; i++)
        json_append(&labels, json_string(classifier->labels[i].name));

    json_t *description =
        json_pack("{ss so sI sI ss ss ss}", "name", classifier->name, "labels", labels,
                  "own_layers", (json_int_t)file->own_layers, "max_tokens",
                  (json_int_t)file->max_tokens, "version", classifier->version, "kind",
                  classifier_kind_names[file->kind], "form", form_names[file->form]);
    if (file->kind != CLASSIFIER_REACH ||
        json_object_update_new(description,
                               json_pack("{so sf sf so}", "targets", reach_targets_json(reach),
                                         "threshold", reach->threshold, "recall", reach->recall,
                                         "metrics", reach_metrics_json(&reach->metrics))) == 0)
        return description;
    json_decref(description);
    return NULL;
}
