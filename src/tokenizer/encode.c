/*
 * Drives a text through the stages. Each of them looks ahead for its next boundary, so to keep them
 * off text that the limit will cut, they see only a window at the start, as an open segment. If
 * that gives too few tokens, they start again on a window twice the size.
 */
#include "stages.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

/* Generous, so that the first window is nearly always the last. */
#define WINDOW_BYTES_PER_TOKEN 8

struct encode_state {
    const struct tokenizer *tokenizer;
    struct tokens *out;
    size_t room; /* the count at which the text's own tokens must end */
    struct splitter splitter;
    struct bpe_word word;
};

static bool tokens_grow(struct tokens *tokens, struct error *err)
{
    size_t needed = tokens->count + 1, id_capacity = tokens->capacity;
    uint32_t *ids = memory_grow(tokens->ids, &id_capacity, needed, sizeof *ids, err);

    if (!ids)
        return false;
    tokens->ids = ids;

    struct span *offsets =
        memory_grow(tokens->offsets, &tokens->capacity, needed, sizeof *offsets, err);
    if (!offsets)
        return false;
    tokens->offsets = offsets;
    return true;
}

bool tokens_append(struct tokens *tokens, uint32_t id, struct span offsets, struct error *err)
{
    if (tokens->count == tokens->capacity && !tokens_grow(tokens, err))
        return false;
    tokens->ids[tokens->count] = id;
    tokens->offsets[tokens->count++] = offsets;
    return true;
}

static bool tokens_append_frame(struct tokens *tokens, const uint32_t *ids, size_t count,
                                struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!tokens_append(tokens, ids[i], (struct span){0, 0}, err))
            return false;
    }
    return true;
}

/* The first token that does not fit stops every stage. */
static bool take_token(void *context, uint32_t id, struct span offsets, struct error *err)
{
    struct encode_state *state = context;

    state->out->truncated = state->out->count == state->room;
    return !state->out->truncated && tokens_append(state->out, id, offsets, err);
}

static void count_dropped(struct encode_state *state, struct segment word)
{
    struct tokens *out = state->out;
    size_t fitting = state->room - out->count;
    size_t end = fitting < state->word.count ? state->word.symbols[fitting].start : word.size;

    for (size_t i = word.prefixed; i < end; i++) {
        if (bpe_drops(&state->tokenizer->bpe, word.bytes[i]) && out->dropped++ == 0)
            out->first_dropped = segment_position(word, i);
    }
}

static bool take_word(void *context, struct segment word, struct error *err)
{
    struct encode_state *state = context;

    if (!bpe_encode(&state->tokenizer->bpe, &state->word, word.bytes, word.size, err))
        return false;
    if (state->word.dropped > 0)
        count_dropped(state, word);
    for (size_t i = 0; i < state->word.count; i++) {
        const struct symbol *symbol = &state->word.symbols[i];
        struct span bytes = {symbol->start, symbol->end};

        if (!take_token(state, symbol->id, segment_locate(word, bytes), err))
            return false;
    }
    return true;
}

static bool encode_text(struct encode_state *state, struct segment text)
{
    struct tokens *out = state->out;
    size_t window = state->room < text.size / WINDOW_BYTES_PER_TOKEN
                        ? state->room * WINDOW_BYTES_PER_TOKEN
                        : text.size;

    for (;; window *= 2) {
        bool open = window < text.size;
        struct span view = {0, open ? segment_align(text, window) : text.size};

        out->count = out->leading;
        out->dropped = 0;
        if (!splitter_run(&state->splitter, segment_slice(text, view, open)))
            return out->truncated;
        if (!open)
            return true;
    }
}

bool tokenizer_encode(const struct tokenizer *tokenizer, struct tokens *out, const char *text,
                      size_t size, size_t limit, struct error *err)
{
    const struct frame *frame = &tokenizer->frame;

    *out = (struct tokens){.ids = out->ids,
                           .offsets = out->offsets,
                           .capacity = out->capacity,
                           .leading = frame->leading,
                           .trailing = frame->count - frame->leading};
    if (limit <= frame->count)
        return error_set(err, ERROR_INVALID, "the limit must be at least %zu tokens",
                         frame->count + 1);

    struct encode_state state = {
        .tokenizer = tokenizer,
        .out = out,
        .room = limit - out->trailing,
        .splitter = {tokenizer->added, tokenizer->pretokenizer, take_word, take_token, &state,
                     .err = err},
    };
    bool ok = tokens_append_frame(out, frame->ids, out->leading, err) &&
              (size == 0 || encode_text(&state, (struct segment){.bytes = text, .size = size})) &&
              tokens_append_frame(out, frame->ids + out->leading, out->trailing, err);

    splitter_release(&state.splitter);
    bpe_word_release(&state.word);
    return ok;
}

void tokens_release(struct tokens *tokens)
{
    free(tokens->ids);
    free(tokens->offsets);
    *tokens = (struct tokens){0};
}
