/* POST /v1/detokenize */
#include "endpoint.h"
#include "operation.h"

#include <stdlib.h>

struct decoding {
    struct call *call;
    size_t lists;
    size_t tokens;
};

static bool decode_list(void *data, const json_t *list, struct error *err)
{
    struct decoding *decoding = data;
    struct call *call = decoding->call;
    const struct tokenizer *tokenizer = call->service->model->tokenizer;
    size_t limit = call->service->limits.reply_bytes;
    uint32_t *ids = request_ids(list, tokenizer_size(tokenizer), err);
    struct buffer text = {0};
    bool ok = ids && tokenizer_decode(tokenizer, &text, ids, json_array_size(list),
                                      call->request.skip_special_tokens, err);

    if (ok && call->reply.size + text.size > limit)
        ok = refuse_large_reply(limit, err);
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
