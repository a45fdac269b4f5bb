/* TEI's POST /embed, /embed_all and /similarity */
#include "tei.h"

#include "syzencoder/base/floats.h"

static bool embed_inputs(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;
    bool is_single = json_is_number(json_array_get(request->inputs, 0));

    return tei_start_query(exchange, QUERY_EMBED, err) &&
           wire_for_each(request, "inputs", is_single, tei_add_input, exchange, err) &&
           wire_check_native_ids(request, err);
}

static bool embed_prepare(struct exchange *exchange, struct error *err)
{
    struct wire_request *request = &exchange->request;

    request->options.normalize |= !(request->given & TAKES(NORMALIZE));
    return embed_inputs(exchange, err);
}

static bool embed_all_prepare(struct exchange *exchange, struct error *err)
{
    exchange->request.options.pooling = POOLING_TOKENS;
    return embed_inputs(exchange, err);
}

static bool embed_respond(struct exchange *exchange, struct error *err)
{
    const struct query *query = exchange->query;
    struct buffer *reply = &exchange->reply;
    bool nested = query->options.pooling == POOLING_TOKENS;

    buffer_puts(reply, "[");
    for (size_t i = 0; i < query->count; i++) {
        const struct vectors *vectors = &query->results[i].vectors;

        json_write_separator(reply, i);
        buffer_puts(reply, nested ? "[" : "");
        for (size_t row = 0; row < vectors->count; row++) {
            json_write_separator(reply, row);
            json_write_floats(reply, vectors->values + row * vectors->width, vectors->width);
        }
        buffer_puts(reply, nested ? "]" : "");
    }
    buffer_puts(reply, "]");
    return buffer_check(reply, err);
}

/* The source is the query's first program. */
static bool similarity_prepare(struct exchange *exchange, struct error *err)
{
    struct wire_request *request = &exchange->request;
    const json_t *source = json_object_get(request->inputs, "source_sentence");
    const json_t *sentences = json_object_get(request->inputs, "sentences");

    if (!source || !json_is_array(sentences) || json_object_size(request->inputs) != 2) {
        error_set(err, ERROR_INVALID, "inputs must have a source_sentence and a list of sentences");
        return error_blame(err, "inputs");
    }
    request->inputs = sentences;
    request->options.normalize = true;
    if (!tei_start_query(exchange, QUERY_EMBED, err))
        return false;
    if (!tei_add_input(exchange, source, err)) {
        error_prefix(err, "source_sentence");
        return error_blame(err, "inputs");
    }
    return wire_for_each(request, "sentences", false, tei_add_input, exchange, err);
}

static bool similarity_respond(struct exchange *exchange, struct error *err)
{
    const struct query *query = exchange->query;
    const struct vectors *source = &query->results[0].vectors;
    struct buffer *reply = &exchange->reply;

    buffer_puts(reply, "[");
    for (size_t i = 1; i < query->count; i++) {
        double cosine = floats_dot(source->values, query->results[i].vectors.values, source->width);

        json_write_separator(reply, i - 1);
        json_write_real(reply, fmax(-1, fmin(cosine, 1)));
    }
    buffer_puts(reply, "]");
    return buffer_check(reply, err);
}

const struct route tei_embed_route = {
    .fields = TEI_TAKES_INPUTS | TEI_EMBED_OPTIONS,
    .prepare = embed_prepare,
    .respond = embed_respond,
};

const struct route tei_embed_all_route = {
    .fields = TEI_TAKES_INPUTS | TAKES(NATIVE_IDS),
    .prepare = embed_all_prepare,
    .respond = embed_respond,
};

const struct route tei_similarity_route = {
    .fields = TEI_TAKES_INPUTS,
    .prepare = similarity_prepare,
    .respond = similarity_respond,
};
