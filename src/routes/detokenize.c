/* POST /v1/detokenize, and TEI's POST /decode */
#include "tei.h"

#include <stdlib.h>
#include <string.h>

struct detokenizing {
    const struct wire_request *request;
    struct buffer *reply;
    bool bare; /* each result is a string, and not an object */
    size_t lists;
    size_t tokens;
};

/* A piece is never shorter than its text, and may be thousands of times longer than its id. */
static bool check_room(const struct service *service, size_t size, const uint32_t *ids,
                       size_t count, struct error *err)
{
    size_t limit = service->limits.reply_bytes;

    for (size_t i = 0; i < count && size <= limit; i++) {
        const char *piece = tokenizer_piece(service->model->tokenizer, ids[i]);

        size += piece ? strlen(piece) : 0;
    }
    return size <= limit || service_refuse_large_reply(service, err);
}

static bool decode_list(void *data, const json_t *list, struct error *err)
{
    struct detokenizing *state = data;
    const struct wire_request *request = state->request;
    const struct tokenizer *tokenizer = request->service->model->tokenizer;
    size_t count = json_array_size(list);
    uint32_t *ids = wire_read_ids(list, tokenizer_size(tokenizer), err);
    struct buffer text = {0};
    bool ok = ids && check_room(request->service, state->reply->size, ids, count, err) &&
              tokenizer_decode(tokenizer, &text, ids, count, request->skip_special_tokens, err);

    if (ok) {
        json_write_separator(state->reply, state->lists++);
        buffer_puts(state->reply, state->bare ? "" : "{\"text\":");
        json_write_string(state->reply, text.data, text.size);
        buffer_puts(state->reply, state->bare ? "" : "}");
        state->tokens += count;
    }
    buffer_release(&text);
    free(ids);
    return ok;
}

static bool decode_lists(struct detokenizing *state, struct error *err)
{
    bool is_single = json_is_number(json_array_get(state->request->inputs, 0));

    return wire_for_each(state->request, "ids", is_single, decode_list, state, err);
}

static bool detokenize(struct exchange *exchange, struct error *err)
{
    struct detokenizing state = {.request = &exchange->request, .reply = &exchange->reply};

    buffer_puts(state.reply, "{");
    wire_open_results(state.reply, state.request->service);
    if (!decode_lists(&state, err))
        return false;
    wire_close_results(state.reply, state.tokens);
    buffer_puts(state.reply, "}");
    return true;
}

static bool decode(struct exchange *exchange, struct error *err)
{
    struct wire_request *request = &exchange->request;
    struct detokenizing state = {.request = request, .reply = &exchange->reply, .bare = true};

    request->skip_special_tokens |= !(request->given & TAKES(SKIP_SPECIAL_TOKENS));
    buffer_puts(state.reply, "[");

    bool ok = tei_check(request, err) && decode_lists(&state, err);
    buffer_puts(state.reply, "]");
    return ok;
}

const struct route tei_decode_route = {
    .fields = TAKES(IDS) | TAKES(SKIP_SPECIAL_TOKENS),
    .prepare = decode,
};

const struct route detokenize_route = {
    .fields = TAKES(IDS) | TAKES(SKIP_SPECIAL_TOKENS),
    .prepare = detokenize,
};
