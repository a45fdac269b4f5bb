/* The input is a tokenizer.json on one line, then the text to encode with it. */
#include "syzencoder/tokenizer/tokenizer.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_tokens(const struct tokenizer *tokenizer, const struct tokens *tokens,
                         size_t text_size)
{
    struct buffer decoded = {0};
    struct error err;
    size_t end = 0;

    for (size_t i = tokens->leading; i < tokens->count - tokens->trailing; i++) {
        assert(end <= tokens->offsets[i].start);
        end = tokens->offsets[i].end;
        assert(tokens->offsets[i].start <= end && end <= text_size);
    }

    bool known = tokenizer_decode(tokenizer, &decoded, tokens->ids, tokens->count, false, &err);
    assert(known);
    buffer_release(&decoded);
}

static void encode(const struct tokenizer *tokenizer, const char *text, size_t size)
{
    size_t limit = tokenizer_overhead(tokenizer) + 1 + size % 4;
    struct tokens whole = {0}, cut = {0};
    struct error err;

    if (tokenizer_encode(tokenizer, &whole, text, size, SIZE_MAX, &err) &&
        tokenizer_encode(tokenizer, &cut, text, size, limit, &err)) {
        check_tokens(tokenizer, &whole, size);
        assert(cut.truncated == (whole.count > limit));
        for (size_t i = 0; i < cut.count - cut.trailing; i++)
            assert(cut.ids[i] == whole.ids[i]);
    }
    tokens_release(&whole);
    tokens_release(&cut);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *feed = memchr(data, '\n', size);
    size_t json_size = feed ? (size_t)(feed + 1 - data) : size;
    struct error err;
    struct tokenizer *tokenizer = tokenizer_parse((const char *)data, json_size, &err);

    if (tokenizer)
        encode(tokenizer, (const char *)data + json_size, size - json_size);
    tokenizer_free(tokenizer);
    return 0;
}
