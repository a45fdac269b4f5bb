#include "internal.h"

#include "syzencoder/base/floats.h"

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
};

const char *const query_kind_names[] = {"tokenize", "embed", "classify", "attribute", NULL};
const char *const pooling_names[] = {"mean", "calls", "tokens", NULL};
const char *const encoding_names[] = {"float", "base64", NULL};
const char *const method_names[] = {"auto", "integrated_gradients", "projection", "occlusion",
                                    NULL};
const char *const overflow_names[] = {"truncate", "error", "window", NULL};

static bool choose_form(struct query *query, struct error *err)
{
    const struct query_options *options = &query->options;
    enum form *form = &query->input_options.form;

    if (!form_choose(form, options->canonical, query->service->model->config.form,
                     options->classifier ? &options->classifier->file->form : NULL, err))
        return false;
    if (!options->raw || *form == FORM_TEXT)
        return true;
    error_set(err, ERROR_INVALID, "raw cannot go with the form %s%s", form_names[*form],
              options->classifier ? "" : ": set canonical to false");
    return error_blame(err, "raw");
}

/* Tokenizing needs no encoder, so it may read past the model's length. */
static bool choose_input_options(struct query *query, struct error *err)
{
    const struct query_options *options = &query->options;
    const struct model *model = query->service->model;
    size_t fewest = tokenizer_overhead(model->tokenizer) + 1;
    size_t most = query->kind == QUERY_TOKENIZE ? SIZE_MAX : model->config.max_tokens;
    size_t usual = query->kind == QUERY_TOKENIZE ? SIZE_MAX : model->default_tokens;

    if (options->classifier)
        usual = options->classifier->file->max_tokens;

    query->input_options = (struct input_options){
        .raw = options->raw,
        .overflow = options->overflow,
        .max_tokens = options->max_tokens ? options->max_tokens : usual,
        .max_windows = query->service->limits.windows,
    };
    if (query->input_options.max_tokens < fewest)
        error_set(err, ERROR_INVALID, "max_tokens must be at least %zu for this model", fewest);
    else if (query->input_options.max_tokens > most)
        error_set(err, ERROR_INVALID, "max_tokens must be at most %zu for this model", most);
    else
        return true;
    return error_blame(err, "max_tokens");
}

static bool choose_target(struct query *query, struct error *err)
{
    if (query->kind == QUERY_CLASSIFY && !query->options.classifier) {
        error_set(err, ERROR_INVALID, "the field classifier is missing");
        return error_blame(err, "classifier");
    }
    return query->kind != QUERY_ATTRIBUTE || attribution_choose_target(query, err);
}

static struct query *query_new_single(struct service *service, enum query_kind kind,
                                      const struct query_options *options, struct error *err)
{
    struct query *query = memory_new(1, sizeof *query, err);

    if (!query)
        return NULL;
    *query = (struct query){.service = service, .kind = kind, .options = *options, .reader = query};
    query->options.classifiers = NULL;
    query->options.normalize |= service->model->normalizes && options->pooling == POOLING_MEAN;
    if (options->classifier)
        classifier_hold(options->classifier);
    if (!choose_input_options(query, err) || !choose_form(query, err) ||
        !choose_target(query, err)) {
        query_free(query);
        return NULL;
    }
    return query;
}

static bool check_classifiers(const struct query_options *options, struct error *err)
{
    if (options->classifier)
        return error_set(err, ERROR_INVALID, "give a classifier or a list of them, not both");
    for (size_t i = 0; i < options->classifier_count; i++) {
        for (size_t k = 0; k < i; k++) {
            if (strcmp(options->classifiers[i]->name, options->classifiers[k]->name) == 0)
                return error_set(err, ERROR_INVALID, "the classifier %s comes twice",
                                 options->classifiers[i]->name);
        }
    }
    return true;
}

struct query *query_new(struct service *service, enum query_kind kind,
                        const struct query_options *options, struct error *err)
{
    struct query_options own = *options;
    struct query *first = NULL, **last = &first;

    if (options->classifier_count == 0)
        return query_new_single(service, kind, options, err);
    if (!check_classifiers(options, err)) {
        error_blame(err, "classifiers");
        return NULL;
    }
    for (size_t i = 0; i < options->classifier_count; i++, last = &(*last)->next) {
        own.classifier = options->classifiers[i];
        *last = query_new_single(service, kind, &own, err);
        if (!*last) {
            error_prefix(err, "%s", own.classifier->name);
            query_free(first);
            return NULL;
        }
        (*last)->reader = classification_find_reader(first, *last);
    }
    return first;
}

static void result_release(struct query_result *result)
{
    input_release(&result->input);
    free(result->vectors.values);
    free(result->vectors.fragments);
    free(result->vectors.owners);
    free(result->probabilities);
    free(result->attribution.scores);
    free(result->call_scores);
    free(result->argument_scores);
    free(result->occluded_ids);
}

void query_free(struct query *query)
{
    /* The first has the job, which may write into any of the chain, so it ends before they do. */
    for (struct query *next; query; query = next) {
        next = query->next;
        job_free(query->job);
        for (size_t i = 0; i < query->count; i++)
            result_release(&query->results[i]);
        result_release(&query->reference);
        classifier_drop(query->options.classifier);
        free(query->results);
        free(query);
    }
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

/* What one program adds to the reply. Any text may double when it is escaped. */
static size_t estimate_result(const struct query *query, const struct input *input)
{
    const struct query_options *options = &query->options;
    size_t width = query->service->model->config.hidden;
    size_t size = RESULT_BYTES + (query->reader == query ? estimate_form(query, input) : 0);

    for (size_t i = 0; i < input->warning_count; i++)
        size += 2 * strlen(input->warnings[i]) + 3;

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
        size += strlen(options->classifier->name);
        for (size_t i = 0; i < options->classifier->label_count; i++)
            size += 2 * (strlen(options->classifier->labels[i].name) + FLOAT_BYTES);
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

/* Where the query's next program is read into. It counts only once it is accepted. */
static struct input *next_input(const struct query *query)
{
    return &query->results[query->count].input;
}

static bool make_room_for_result(struct query *query, struct error *err)
{
    struct query_result *results =
        memory_grow(query->results, &query->capacity, query->count + 1, sizeof *results, err);

    if (!results)
        return false;
    query->results = results;
    results[query->count] = (struct query_result){0};
    return true;
}

static bool make_room_for_results(struct query *first, struct error *err)
{
    for (struct query *query = first; query; query = query->next) {
        if (!make_room_for_result(query, err))
            return false;
    }
    return true;
}

/* Accepts the next input of the whole chain if it was `read` and fits the reply, or drops it. */
static bool settle_input(struct query *first, bool read, struct error *err)
{
    size_t size = 0, tokens = 0;

    for (const struct query *query = first; read && query; query = query->next) {
        size += estimate_result(query, next_input(query->reader));
        tokens += next_input(query)->tokens.count;
    }

    bool ok =
        read && (size <= room_in_reply(first) || service_refuse_large_reply(first->service, err));
    for (struct query *query = first; query; query = query->next) {
        if (ok)
            query->count++;
        else
            input_release(next_input(query));
    }
    first->tokens += ok ? tokens : 0;
    first->reply_bytes += ok ? size : 0;
    return ok;
}

static bool read_input(struct query *query, struct text program, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;
    struct input_options options = query->input_options;
    struct input *input = next_input(query);

    /* Stop tokenizing where the reply is sure to be refused. */
    if (query->kind == QUERY_TOKENIZE) {
        size_t too_many = room_in_reply(query) / TOKEN_BYTES + tokenizer_overhead(tokenizer) + 1;

        options.max_tokens = min_size(options.max_tokens, too_many);
    }
    return input_prepare(input, tokenizer, program.data, program.size, &options, err) &&
           (query->kind != QUERY_ATTRIBUTE || attribution_parse_arguments(input, err));
}

bool query_add(struct query *query, struct text program, struct error *err)
{
    bool read = true;

    if (!make_room_for_results(query, err))
        return false;
    for (struct query *each = query; read && each; each = each->next)
        read = each->reader != each || read_input(each, program, err);
    return settle_input(query, read, err);
}

bool query_add_ids(struct query *query, const uint32_t *ids, size_t count, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;
    size_t most = query->input_options.max_tokens;

    return make_room_for_results(query, err) &&
           settle_input(query, input_from_ids(next_input(query), tokenizer, ids, count, most, err),
                        err);
}

bool query_plan(struct query *query, struct error *err)
{
    if (query->kind == QUERY_TOKENIZE)
        return true;
    query->job = job_new(query_encoder(query), err);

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
    return ok;
}
