#include "internal.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/hash.h"
#include "syzencoder/reach/scorer_cache.h"

#include <stdlib.h>
#include <string.h>

/* Bytes of a reply, in its largest form, which is JSON. Each includes its punctuation. */
enum {
    RESULT_BYTES = 256, /* a result's small members */
    FLOAT_BYTES = 16,
    BASE64_FLOAT_BYTES = 6,
    CALL_BYTES = 80, /* without its name */
    ARGUMENT_BYTES = 80,
    TOKEN_BYTES = 32, /* an id and two offsets */
    SCORED_TOKEN_BYTES = 96,
    FUNCTION_BYTES = 48, /* without its name */
};

const char *const query_kind_names[] = {"tokenize",  "embed",    "classify",
                                        "attribute", "coverage", NULL};
const char *const pooling_names[] = {"mean", "calls", "tokens", NULL};
const char *const encoding_names[] = {"float", "base64", NULL};
const char *const method_names[] = {"auto", "integrated_gradients", "projection", "occlusion",
                                    NULL};
const char *const overflow_names[] = {"truncate", "error", "window", NULL};

static bool choose_form(enum form *form, const struct query *query,
                        const struct classifier *classifier, struct error *err)
{
    const struct query_options *options = &query->options;

    if (!form_choose(form, options->canonical, query->service->model->config.form,
                     classifier ? &classifier->file->form : NULL, err))
        return false;
    if (!options->raw || *form == FORM_TEXT)
        return true;
    error_set(err, ERROR_INVALID, "raw cannot go with the form %s%s", form_names[*form],
              classifier ? "" : ": set canonical to false");
    return error_blame(err, "raw");
}

/* Tokenizing needs no encoder, so it may read past the model's length. */
static bool choose_length(size_t *length, const struct query *query,
                          const struct classifier *classifier, struct error *err)
{
    const struct model *model = query->service->model;
    size_t fewest = tokenizer_overhead(model->tokenizer) + 1;
    size_t most = query->kind == QUERY_TOKENIZE ? SIZE_MAX : model->config.max_tokens;
    size_t usual = query->kind == QUERY_TOKENIZE ? SIZE_MAX : model->default_tokens;

    if (classifier)
        usual = classifier->file->max_tokens;
    *length = query->options.max_tokens ? query->options.max_tokens : usual;
    if (*length < fewest)
        error_set(err, ERROR_INVALID, "max_tokens must be at least %zu for this model", fewest);
    else if (*length > most)
        error_set(err, ERROR_INVALID, "max_tokens must be at most %zu for this model", most);
    else
        return true;
    return error_blame(err, "max_tokens");
}

/* How a classifier reads programs or, with none, how the model does. */
static bool choose_reading(struct query_reading *reading, const struct query *query,
                           const struct classifier *classifier, struct error *err)
{
    const struct query_options *options = &query->options;
    const struct service *service = query->service;
    bool needs_no_offsets = query->kind == QUERY_CLASSIFY || query->kind == QUERY_COVERAGE ||
                            (query->kind == QUERY_EMBED && options->pooling == POOLING_MEAN);

    *reading = (struct query_reading){
        .encoder = classifier        ? classifier->encoder
                   : service->engine ? engine_encoder(service->engine)
                                     : NULL,
        .input_options = {.raw = options->raw,
                          .overflow = options->overflow,
                          .max_windows = service->limits.windows,
                          .call_cache = needs_no_offsets ? service->call_cache : NULL},
    };
    return choose_length(&reading->input_options.max_tokens, query, classifier, err) &&
           choose_form(&reading->input_options.form, query, classifier, err);
}

static bool reads_alike(const struct classifier *a, const struct classifier *b)
{
    return a->encoder == b->encoder && a->file->kind == b->file->kind &&
           a->file->form == b->file->form && a->file->max_tokens == b->file->max_tokens;
}

/* Any text may double when it is escaped. */
static size_t estimate_answer(const struct query *query, const struct classifier *classifier)
{
    size_t size = RESULT_BYTES + strlen(classifier->name);

    if (query->options.compact)
        return FLOAT_BYTES + sizeof "false,";
    for (size_t i = 0; i < classifier->label_count; i++)
        size += 2 * (strlen(classifier->labels[i].name) + FLOAT_BYTES);
    return size;
}

static bool add_classifier(struct query *query, struct classifier *classifier, struct error *err)
{
    const struct query_classifier *alike = query->classifiers;
    struct query_classifier *added = &query->classifiers[query->classifier_count++];

    *added = (struct query_classifier){classifier_hold(classifier), query->reading_count,
                                       query->label_count};
    query->label_count += classifier->label_count;
    query->answer_bytes += estimate_answer(query, classifier);
    while (!reads_alike(alike->classifier, classifier))
        alike++;
    added->reading = alike->reading;
    return alike != added ||
           choose_reading(&query->readings[query->reading_count++], query, classifier, err);
}

static bool add_list(struct query *query, struct classifier *const *list, struct error *err)
{
    uint64_t names[QUERY_MOST_CLASSIFIERS];

    if (query->options.classifier) {
        error_set(err, ERROR_INVALID, "give a classifier or a list of them, not both");
        return error_blame(err, "classifiers");
    }
    query->options.classifier = list[0];
    for (size_t i = 0; i < query->options.classifier_count; i++) {
        names[i] = hash_bytes(list[i]->name, strlen(list[i]->name));
        for (size_t k = 0; k < i; k++) {
            if (names[k] == names[i] && strcmp(list[k]->name, list[i]->name) == 0) {
                error_set(err, ERROR_INVALID, "the classifier %s comes twice", list[i]->name);
                return error_blame(err, "classifiers");
            }
        }
        if (!add_classifier(query, list[i], err))
            return error_prefix(err, "%s", list[i]->name);
    }
    return true;
}

static bool choose_readings(struct query *query, const struct query_options *options,
                            struct error *err)
{
    size_t most = max_size(options->classifier_count, 1);

    query->readings = memory_new(most, sizeof *query->readings, err);
    query->classifiers = memory_new(most, sizeof *query->classifiers, err);
    if (!query->readings || !query->classifiers)
        return false;
    if (options->classifier_count > 0)
        return add_list(query, options->classifiers, err);
    if (options->classifier)
        return add_classifier(query, options->classifier, err);
    if (query->kind != QUERY_CLASSIFY)
        return choose_reading(&query->readings[query->reading_count++], query, NULL, err);
    error_set(err, ERROR_INVALID, "the field classifier is missing");
    return error_blame(err, "classifier");
}

struct query *query_new(struct service *service, enum query_kind kind,
                        const struct query_options *options, struct error *err)
{
    struct query *query = memory_new(1, sizeof *query, err);

    if (!query)
        return NULL;
    *query = (struct query){.service = service, .kind = kind, .options = *options};
    query->options.classifiers = NULL;
    if (kind == QUERY_COVERAGE)
        query->options.pooling = POOLING_CALLS;
    query->options.normalize |= service->model->normalizes && options->pooling == POOLING_MEAN;
    if (choose_readings(query, options, err) && classification_borrow_scorers(query, err) &&
        (kind != QUERY_ATTRIBUTE || attribution_choose_target(query, err)) &&
        (kind != QUERY_COVERAGE || coverage_choose(query, err)))
        return query;
    query_free(query);
    return NULL;
}

static void result_release(struct query_result *result)
{
    input_release(&result->input);
    free(result->vectors.values);
    free(result->vectors.fragments);
    free(result->vectors.owners);
    free(result->probabilities);
    free(result->call_logits);
    free(result->rereads);
    free(result->functions);
    free(result->attribution.scores);
    free(result->call_scores);
    free(result->argument_scores);
    free(result->occluded_ids);
}

static void release_program(struct query *query, size_t program)
{
    for (size_t r = query->reading_count; r-- > 0;)
        result_release(query_as_read(query, program, r));
}

void query_free(struct query *query)
{
    if (!query)
        return;
    job_free(query->job);
    for (size_t i = 0; i < query->count; i++)
        release_program(query, i);
    result_release(&query->reference);
    for (size_t i = 0; i < query->reading_count; i++)
        scorer_cache_give_back(query->service->scorers, query->readings[i].scorer);
    for (size_t i = 0; i < query->classifier_count; i++)
        classifier_drop(query->classifiers[i].classifier);
    free(query->readings);
    free(query->classifiers);
    free(query->results);
    free(query->rows);
    free(query);
}

/* A call's name is whole, however little of it was read. */
static size_t estimate_calls(const struct input *input)
{
    size_t size = 0;

    for (size_t i = 0; i < input->call_count; i++)
        size += CALL_BYTES + span_length(input->calls[i].name);
    return size;
}

/* A form keeps its arguments, and a vector for each call, while it waits. They count too. */
static size_t estimate_form(const struct query *query, const struct input *input)
{
    size_t size = input->arguments.node_capacity * sizeof(struct argument);

    if (input->form == FORM_CALLS && query->kind != QUERY_TOKENIZE)
        size += input->window_count * query->service->model->config.hidden * sizeof(float);
    return size;
}

/* What one reading of a program adds to the reply. Each classifier may repeat its warnings. */
static size_t estimate_result(const struct query *query, const struct input *input)
{
    const struct query_options *options = &query->options;
    size_t width = query->service->model->config.hidden;
    size_t size = RESULT_BYTES + estimate_form(query, input);
    size_t repeats = options->compact ? 1 : max_size(query->classifier_count, 1);

    for (size_t i = 0; i < input->warning_count; i++)
        size += repeats * (2 * strlen(input->warnings[i]) + 3);

    switch (query->kind) {
    case QUERY_TOKENIZE:
        size += input->tokens.count * TOKEN_BYTES + 2 * input_bytes_read(input);
        break;
    case QUERY_EMBED:
        size += pooling_vector_count(input, options->pooling) * width *
                (options->encoding == ENCODING_FLOAT ? FLOAT_BYTES : BASE64_FLOAT_BYTES);
        if (options->pooling == POOLING_CALLS)
            size += estimate_calls(input);
        break;
    case QUERY_CLASSIFY:
        break;
    case QUERY_COVERAGE:
        size += options->top * (FUNCTION_BYTES + query->service->coverage.longest_name);
        break;
    case QUERY_ATTRIBUTE:
        /* A call comes again in the ranking. The vectors that are held meanwhile count too. */
        size += input->tokens.count * SCORED_TOKEN_BYTES + 2 * estimate_calls(input) +
                attribution_count_arguments(input) * ARGUMENT_BYTES;
        if (options->method == METHOD_PROJECTION || query_reach(query))
            size += input->tokens.count * width * sizeof(float);
        else if (options->method == METHOD_OCCLUSION)
            size += occlusion_passes(input) * width * sizeof(float);
        break;
    }
    return size;
}

bool service_refuse_large_reply(const struct service *service, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE,
                     "the reply would pass the limit of %zu bytes (--max-reply-bytes)",
                     service->limits.reply_bytes);
}

static size_t room_in_reply(const struct query *query)
{
    return query->service->limits.reply_bytes - query->reply_bytes;
}

/* The result of the query's next program, which counts only once it is accepted. */
static struct query_result *start_result(struct query *query, struct error *err)
{
    struct query_result *results =
        memory_grow(query->results, &query->capacity, query->count + 1, sizeof *results, err);

    if (!results)
        return NULL;
    query->results = results;

    struct query_result *result = &results[query->count];
    *result = (struct query_result){0};
    if (query->reading_count == 1)
        return result;
    result->rereads = memory_new(query->reading_count - 1, sizeof *result, err);
    return result->rereads ? result : NULL;
}

/* Accepts that program if it was `read` and fits the reply, or drops it. */
static bool settle_result(struct query *query, bool read, struct error *err)
{
    size_t size = query->answer_bytes, tokens = 0;

    for (size_t r = 0; read && r < query->reading_count; r++) {
        const struct input *input = &query_as_read(query, query->count, r)->input;

        size += estimate_result(query, input);
        if (query->readings[r].scorer) /* its calls' logits wait too */
            size += input->call_count * scorer_columns(query->readings[r].scorer) * sizeof(double);
        tokens += input->tokens.count;
    }
    if (!read || size > room_in_reply(query)) {
        release_program(query, query->count);
        return read && service_refuse_large_reply(query->service, err);
    }
    query->count++;
    query->tokens += tokens;
    query->reply_bytes += size;
    return true;
}

static bool read_input(struct query *query, size_t reading, struct text program, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;
    struct input_options options = query->readings[reading].input_options;
    struct query_result *read = query_as_read(query, query->count, reading);
    const struct scorer *scorer = query->readings[reading].scorer;

    /* Stop tokenizing where the reply is sure to be refused. */
    if (query->kind == QUERY_TOKENIZE) {
        size_t too_many = room_in_reply(query) / TOKEN_BYTES + tokenizer_overhead(tokenizer) + 1;

        options.max_tokens = min_size(options.max_tokens, too_many);
    }
    if (!input_prepare(&read->input, tokenizer, program.data, program.size, &options, err))
        return false;
    if (query->kind == QUERY_ATTRIBUTE)
        return attribution_parse_arguments(&read->input, err);
    return query->kind != QUERY_CLASSIFY || !scorer || classification_weigh(read, scorer, err);
}

bool query_add(struct query *query, struct text program, struct error *err)
{
    bool read = true;

    if (!start_result(query, err))
        return false;
    for (size_t r = 0; read && r < query->reading_count; r++)
        read = read_input(query, r, program, err);
    return settle_result(query, read, err);
}

bool query_add_ids(struct query *query, const uint32_t *ids, size_t count, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;
    size_t most = query->readings->input_options.max_tokens;
    struct query_result *result = start_result(query, err);

    return result &&
           settle_result(query, input_from_ids(&result->input, tokenizer, ids, count, most, err),
                         err);
}

bool query_plan(struct query *query, struct error *err)
{
    if (query->kind == QUERY_TOKENIZE)
        return true;
    query->job = job_new(query->readings->encoder, err);

    bool ok = query->job != NULL;
    if (ok && query->kind == QUERY_CLASSIFY)
        return classification_plan(query, err);
    for (size_t i = 0; ok && i < query->count; i++) {
        struct query_result *result = &query->results[i];

        ok = query->kind == QUERY_ATTRIBUTE
                 ? attribution_plan(query, result, err)
                 : pooling_plan(query, result, query->options.pooling, err);
    }
    return ok;
}

bool service_submit(struct query *query, void (*done)(void *data), void *data, struct error *err)
{
    if (query->job)
        return engine_submit(query->service->engine, query->job, done, data, err);
    done(data);
    return true;
}

void service_cancel(struct query *query)
{
    if (query->job)
        engine_cancel(query->service->engine, query->job);
}

static void normalize(struct vectors *vectors)
{
    for (size_t i = 0; i < vectors->count; i++)
        floats_normalize(vectors->values + i * vectors->width, vectors->width);
}

bool query_finish(struct query *query, struct error *err)
{
    bool ok = !query->job || job_succeeded(query->job, err);

    if (ok)
        pooling_finish(&query->reference.vectors);
    for (size_t i = 0; ok && i < query->count; i++) {
        struct query_result *result = &query->results[i];

        if (query->kind != QUERY_CLASSIFY)
            pooling_finish(&result->vectors);
        if (query->kind == QUERY_EMBED && query->options.normalize)
            normalize(&result->vectors);
        else if (query->kind == QUERY_CLASSIFY)
            ok = classification_finish(query, i, err);
        else if (query->kind == QUERY_ATTRIBUTE)
            ok = attribution_finish(query, result, err);
    }
    return ok && (query->kind != QUERY_COVERAGE || coverage_finish(query, err));
}
