#include "operation.h"

#include <stdlib.h>
#include <string.h>

/* Room for a result's small members, and for a call's without its name. */
enum { RESULT_OVERHEAD = 256, CALL_SIZE = 80 };

/* No operation's reply spends fewer bytes on a token, if it reads whole programs. */
enum { FEWEST_BYTES_PER_TOKEN = 32 };

const char *const pooling_names[] = {"mean", "calls", "tokens", NULL};
const char *const encoding_names[] = {"float", "base64", NULL};
const char *const method_names[] = {"integrated_gradients", "projection", NULL};
const char *const overflow_names[] = {"truncate", "error", "window", NULL};

static bool choose_reading(struct query *query, struct error *err)
{
    const struct query_options *options = &query->options;
    const struct model *model = query->service->model;
    size_t fewest = tokenizer_overhead(model->tokenizer) + 1;
    size_t most = query->operation->whole_programs ? SIZE_MAX : model->config.max_tokens;
    size_t usual = options->classifier ? options->classifier->file->max_tokens : most;

    query->reading = (struct input_options){
        .raw = options->raw,
        .overflow = options->overflow,
        .max_tokens = options->max_tokens ? options->max_tokens : usual,
        .max_windows = query->service->limits.windows,
    };
    if (query->reading.max_tokens < fewest)
        error_set(err, ERROR_INVALID, "max_tokens must be at least %zu for this model", fewest);
    else if (query->reading.max_tokens > most)
        error_set(err, ERROR_INVALID, "max_tokens must be at most %zu for this model", most);
    else
        return true;
    return error_blame(err, "max_tokens");
}

struct query *query_new(struct service *service, const struct operation *operation,
                        const struct query_options *options, struct error *err)
{
    struct query *query = memory_new(1, sizeof *query, err);

    if (!query)
        return NULL;
    *query = (struct query){.service = service, .operation = operation, .options = *options};
    if (options->classifier)
        classifier_hold(options->classifier);
    if (!choose_reading(query, err) || (operation->begin && !operation->begin(query, err))) {
        query_free(query);
        return NULL;
    }
    return query;
}

static void item_release(struct item *item)
{
    input_release(&item->input);
    vectors_release(&item->vectors);
    free(item->attribution.scores);
}

void query_free(struct query *query)
{
    if (!query)
        return;
    job_free(query->job);
    for (size_t i = 0; i < query->count; i++)
        item_release(&query->items[i]);
    item_release(&query->reference);
    classifier_drop(query->options.classifier);
    free(query->items);
    free(query);
}

bool refuse_large_reply(size_t limit, struct error *err)
{
    return error_set(err, ERROR_TOO_LARGE,
                     "the reply would pass the limit of %zu bytes (--max-reply-bytes)", limit);
}

/* Each has its quotes and a comma, and may quote text that doubles when it is escaped. */
static size_t warnings_size(const struct input *input)
{
    size_t size = 0;

    for (size_t i = 0; i < input->warning_count; i++)
        size += 2 * strlen(input->warnings[i]) + 3;
    return size;
}

static bool accept_input(struct query *query, const struct input *input, struct error *err)
{
    size_t limit = query->service->limits.reply_bytes;
    size_t size =
        RESULT_OVERHEAD + warnings_size(input) + query->operation->reply_size(query, input);

    if (size > limit - query->reply_bytes)
        return refuse_large_reply(limit, err);

    struct item *items =
        memory_grow(query->items, &query->capacity, query->count + 1, sizeof *items, err);
    if (!items)
        return false;
    query->items = items;
    items[query->count++] = (struct item){.input = *input};
    query->tokens += input->tokens.count;
    query->reply_bytes += size;
    return true;
}

bool query_add(struct query *query, struct text program, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;
    struct input_options reading = query->reading;
    struct input input = {0};

    /* Stop tokenizing where the reply is sure to be refused. */
    if (query->operation->whole_programs) {
        size_t room = query->service->limits.reply_bytes - query->reply_bytes;
        size_t too_many = room / FEWEST_BYTES_PER_TOKEN + tokenizer_overhead(tokenizer) + 1;

        reading.max_tokens = min_size(reading.max_tokens, too_many);
    }
    if (input_prepare(&input, tokenizer, program.data, program.size, &reading, err) &&
        accept_input(query, &input, err))
        return true;
    input_release(&input);
    return false;
}

bool query_add_ids(struct query *query, const uint32_t *ids, size_t count, struct error *err)
{
    const struct tokenizer *tokenizer = query->service->model->tokenizer;
    struct input input = {0};

    if (input_from_ids(&input, tokenizer, ids, count, query->reading.max_tokens, err) &&
        accept_input(query, &input, err))
        return true;
    input_release(&input);
    return false;
}

const struct encoder *query_encoder(const struct query *query)
{
    const struct classifier *classifier = query->options.classifier;

    return classifier ? classifier->encoder : engine_encoder(query->service->engine);
}

bool query_pool(struct query *query, struct item *item, enum pooling_kind pooling,
                struct error *err)
{
    return vectors_plan(&item->vectors, query->job, &item->input, pooling, query_width(query), err);
}

bool query_plan(struct query *query, struct job **job, struct error *err)
{
    *job = NULL;
    if (!query->operation->plan)
        return true;
    query->job = job_new(query_encoder(query), err);
    if (!query->job)
        return false;
    for (size_t i = 0; i < query->count; i++) {
        if (!query->operation->plan(query, &query->items[i], err))
            return false;
    }
    *job = query->job;
    return true;
}

bool query_finish(struct query *query, struct error *err)
{
    bool ok = !query->job || job_succeeded(query->job, err);

    for (size_t i = 0; ok && i < query->count; i++) {
        vectors_merge(&query->items[i].vectors);
        ok = !query->operation->finish || query->operation->finish(query, &query->items[i], err);
    }
    return ok;
}

void query_write_reading(const struct query *query, size_t index, struct buffer *out)
{
    const struct input *input = &query->items[index].input;

    buffer_printf(out, "\"token_count\":%zu,\"truncated\":%s", input->tokens.count,
                  input->tokens.truncated ? "true" : "false");
    if (query->reading.overflow == OVERFLOW_WINDOW)
        buffer_printf(out, ",\"windows\":%zu", input->window_count);
    buffer_puts(out, ",\"warnings\":[");
    for (size_t i = 0; i < input->warning_count; i++) {
        json_write_separator(out, i);
        json_write(out, json_string(input->warnings[i]));
    }
    buffer_puts(out, "]");
}

void query_write_result(const struct query *query, size_t index, struct buffer *out)
{
    query->operation->write(query, &query->items[index], out);
    buffer_puts(out, ",");
    query_write_reading(query, index, out);
}

void write_call(struct buffer *out, const struct input *input, const struct input_call *call)
{
    buffer_printf(out, "\"index\":%zu,\"name\":", call->index);
    json_write_string(out, input->program.text.data + call->name.start, span_length(call->name));
    buffer_printf(out, ",\"start\":%zu,\"end\":%zu", call->source.start, call->source.end);
}

size_t calls_size(const struct input *input)
{
    size_t size = 0;

    for (size_t i = 0; i < input->call_count; i++)
        size += CALL_SIZE + span_length(input->calls[i].name);
    return size;
}

size_t query_count(const struct query *query)
{
    return query->count;
}

size_t query_tokens(const struct query *query)
{
    return query->tokens;
}

size_t query_reply_size(const struct query *query)
{
    return query->reply_bytes;
}

const struct input *query_input(const struct query *query, size_t index)
{
    return &query->items[index].input;
}
