/* TEI's POST /tokenize */
#include "tei.h"

enum { TOKEN_KEY_BYTES = 48 };

static bool tokenize_prepare(struct exchange *exchange, struct error *err)
{
    const struct wire_request *request = &exchange->request;

    exchange->shape.without_markers = request->add_special_tokens == TRISTATE_FALSE;
    return tei_start_query(exchange, QUERY_TOKENIZE, err) &&
           wire_for_each(request, "inputs", false, tei_add_input, exchange, err) &&
           tei_expect_more(exchange, exchange->query->tokens * TOKEN_KEY_BYTES, err);
}

static bool write_tokens(struct exchange *exchange, const struct input *input, struct error *err)
{
    const struct tokenizer *tokenizer = exchange->query->service->model->tokenizer;
    const struct tokens *tokens = &input->tokens;
    struct span own = {tokens->leading, tokens->count - tokens->trailing};
    struct span shown = exchange->shape.without_markers ? own : (struct span){0, tokens->count};
    struct buffer *reply = &exchange->reply, text = {0};
    bool ok = true;

    buffer_puts(reply, "[");
    for (size_t i = shown.start; ok && i < shown.end; i++) {
        struct span source = program_source_span(&input->program, tokens->offsets[i]);

        text.size = 0;
        ok = tokenizer_decode(tokenizer, &text, &tokens->ids[i], 1, false, err);
        json_write_separator(reply, i - shown.start);
        buffer_printf(reply, "{\"id\":%u,\"text\":", tokens->ids[i]);
        json_write_string(reply, text.data, text.size);
        if (i >= own.start && i < own.end)
            buffer_printf(reply, ",\"special\":false,\"start\":%zu,\"stop\":%zu}", source.start,
                          source.end);
        else
            buffer_puts(reply, ",\"special\":true,\"start\":null,\"stop\":null}");
    }
    buffer_puts(reply, "]");
    buffer_release(&text);
    return ok;
}

static bool tokenize_respond(struct exchange *exchange, struct error *err)
{
    const struct query *query = exchange->query;
    bool ok = true;

    buffer_puts(&exchange->reply, "[");
    for (size_t i = 0; ok && i < query->count; i++) {
        json_write_separator(&exchange->reply, i);
        ok = write_tokens(exchange, &query->results[i].input, err);
    }
    buffer_puts(&exchange->reply, "]");
    return ok;
}

const struct route tei_tokenize_route = {
    .fields = TEI_TAKES_TEXT | TAKES(ADD_SPECIAL_TOKENS),
    .prepare = tokenize_prepare,
    .respond = tokenize_respond,
};
