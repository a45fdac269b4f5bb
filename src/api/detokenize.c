/* POST /v1/detokenize */
#include "endpoint.h"
#include "operation.h"

#include <stdlib.h>
#include <string.h>

struct decoding {
    struct call *call;
    size_t lists;
    size_t tokens;
};

/* A piece is never shorter than its text, and may be thousands of times longer than its id. */
static bool check_room(const struct call *call, const uint32_t *ids, size_t count,
                       struct error *err)
{
    size_t limit = call->service->limits.reply_bytes;
    size_t size = call->reply.size;

    for (size_t i = 0; i < count && size <= limit; i++) {
        const char *piece = tokenizer_piece(call->service->model->tokenizer, ids[i]);

        size += piece ? strlen(piece) : 0;
    }
    return size <= limit || refuse_large_reply(limit, err);
}

static bool decode_list(void *data, const json_t *list, struct error *err)
{
    struct decoding *decoding = data;
    struct call *call = decoding->call;
    const struct tokenizer *tokenizer = call->service->model->tokenizer;
    uint32_t *ids = request_ids(list, tokenizer_size(tokenizer), err);
    struct buffer text = {0};
    bool ok = ids && check_room(call, ids, json_array_size(list), err) &&
              tokenizer_decode(tokenizer, &text, ids, json_array_size(list),
                               call->request.skip_special_tokens, err);

    if (ok) {
        json_write_separator(&call->reply, decoding->lists++);
        buffer_puts(&call->reply, "{\"text\":");
        json_write_string(&call->reply, text.data, text.size);
        buffer_puts(&call->reply, "}");
        decoding->tokens += json_array_size(list);
    }
    buffer_release(&text);
    free(ids);
    return ok;
}

static bool prepare(struct call *call, struct error *err)
{
    struct decoding decoding = {.call = call};
    bool is_single = json_is_number(json_array_get(call->request.inputs, 0));

    open_results(call);
    if (!request_for_each(&call->request, "ids", is_single, &call->service->limits, decode_list,
                          &decoding, err))
        return false;
    close_results(call, decoding.tokens);
    buffer_puts(&call->reply, "}");
    return true;
}

const struct endpoint detokenize_endpoint = {
    .fields = TAKES(IDS) | TAKES(SKIP_SPECIAL_TOKENS),
    .prepare = prepare,
};
