#include "windows.h"

#include "syzencoder/base/memory.h"

#include <string.h>

size_t windows_token_limit(const struct input_options *options, size_t overhead)
{
    if (options->overflow != OVERFLOW_WINDOW || options->max_tokens <= overhead)
        return options->max_tokens;

    size_t room = options->max_tokens - overhead;
    if (options->max_windows >= (SIZE_MAX - overhead) / room)
        return SIZE_MAX;
    /* One more token tells whether a call ends with the last window. */
    return (options->max_windows ? options->max_windows : 1) * room + overhead + 1;
}

/* Where the window that begins `rest` ends. `*call` moves on to the first call after it. */
static size_t find_end(const struct input *input, struct span rest, size_t room, size_t *call)
{
    if (span_length(rest) <= room)
        return rest.end;

    size_t full = rest.start + room, boundary = rest.start;
    while (*call < input->call_count && input->calls[*call].tokens.start <= full)
        boundary = input->calls[(*call)++].tokens.start;
    return boundary > rest.start ? boundary : full;
}

bool windows_place(struct input *input, const struct input_options *options, struct error *err)
{
    const struct tokens *tokens = &input->tokens;
    struct span rest = {tokens->leading, tokens->count - tokens->trailing};
    size_t overhead = tokens->leading + tokens->trailing, capacity = 0, call = 0;

    do {
        struct input_window *windows =
            memory_grow(input->windows, &capacity, input->window_count + 1, sizeof *windows, err);
        if (!windows)
            return false;

        struct span own = {rest.start,
                           find_end(input, rest, options->max_tokens - overhead, &call)};
        input->windows = windows;
        input->windows[input->window_count++] =
            (struct input_window){.count = span_length(own) + overhead, .tokens = own};
        rest.start = own.end;
    } while (rest.start < rest.end && input->window_count < options->max_windows);
    return true;
}

static uint32_t *copy_ids(uint32_t *out, const struct tokens *tokens, struct span range)
{
    return mempcpy(out, tokens->ids + range.start, span_length(range) * sizeof *out);
}

bool windows_fill(struct input *input, struct error *err)
{
    const struct tokens *tokens = &input->tokens;
    size_t overhead = tokens->leading + tokens->trailing;

    if (input->window_count == 1) {
        input->windows[0].ids = tokens->ids;
        return true;
    }

    uint32_t *out = input->window_ids =
        memory_new(tokens->count + (input->window_count - 1) * overhead, sizeof *out, err);
    if (!out)
        return false;
    for (size_t i = 0; i < input->window_count; i++) {
        input->windows[i].ids = out;
        out = copy_ids(out, tokens, (struct span){0, tokens->leading});
        out = copy_ids(out, tokens, input->windows[i].tokens);
        out = copy_ids(out, tokens, (struct span){tokens->count - tokens->trailing, tokens->count});
    }
    return true;
}
