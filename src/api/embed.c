/* POST /v1/embed */
#include "endpoint.h"
#include "operation.h"

#include "syzencoder/base/floats.h"

enum { BASE64_FLOAT_SIZE = 6 };

static size_t reply_size(const struct query *query, const struct input *input)
{
    const struct query_options *options = &query->options;
    size_t float_size = options->encoding == ENCODING_FLOAT ? JSON_FLOAT_SIZE : BASE64_FLOAT_SIZE;
    size_t calls = options->pooling == POOLING_CALLS ? calls_size(input) : 0;

    return vectors_wanted(input, options->pooling) * query_width(query) * float_size + calls;
}

static bool plan(struct query *query, struct item *item, struct error *err)
{
    return query_pool(query, item, query->options.pooling, err);
}

static bool finish(struct query *query, struct item *item, struct error *err)
{
    struct vectors *vectors = &item->vectors;

    (void)err;
    for (size_t i = 0; query->options.normalize && i < vectors->count; i++)
        floats_normalize(vectors->values + i * vectors->width, vectors->width);
    return true;
}

static void write_calls(const struct input *input, struct buffer *out)
{
    buffer_puts(out, ",\"calls\":[");
    for (size_t i = 0; i < input->call_count; i++) {
        json_write_separator(out, i);
        buffer_puts(out, "{");
        write_call(out, input, &input->calls[i]);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void write_result(const struct query *query, const struct item *item, struct buffer *out)
{
    const struct vectors *vectors = &item->vectors;
    bool single = query->options.pooling == POOLING_MEAN;

    buffer_puts(out, single ? "\"embedding\":" : "\"embeddings\":[");
    for (size_t i = 0; i < vectors->count; i++) {
        json_write_separator(out, i);
        vectors_write(out, vectors->values + i * vectors->width, vectors->width,
                      query->options.encoding);
    }
    buffer_puts(out, single ? "" : "]");
    if (query->options.pooling == POOLING_CALLS)
        write_calls(&item->input, out);
}

const float *query_vectors(const struct query *query, size_t index, size_t *count)
{
    *count = query->items[index].vectors.count;
    return query->items[index].vectors.values;
}

const struct operation embed_operation = {
    .reply_size = reply_size,
    .plan = plan,
    .finish = finish,
    .write = write_result,
};

const struct endpoint embed_endpoint = {
    .fields =
        TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(POOLING) | TAKES(NORMALIZE) | TAKES(ENCODING),
    .operation = &embed_operation,
    .prepare = prepare_programs,
    .respond = respond_with_results,
};
