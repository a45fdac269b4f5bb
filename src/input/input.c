#include "reading.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static struct span own_tokens(const struct tokens *tokens)
{
    return (struct span){tokens->leading, tokens->count - tokens->trailing};
}

static bool wants_offsets(const struct reading *reading)
{
    return reading->input->form != FORM_CALLS || !reading->options->call_cache;
}

/* Replaces `tokens` with those of a part of the text. */
static bool tokenize(const struct reading *reading, struct tokens *tokens, struct span part,
                     size_t limit, struct error *err)
{
    const char *text = reading->text->data + part.start;

    if (!(wants_offsets(reading)
              ? tokenizer_encode(reading->tokenizer, tokens, text, span_length(part), limit, err)
              : call_cache_encode(reading->options->call_cache, reading->tokenizer, tokens, text,
                                  span_length(part), limit, err)))
        return false;
    tokens->first_dropped += part.start;

    struct span own = own_tokens(tokens);
    if (span_length(own) == 0)
        return error_set(err, ERROR_INVALID, "the text gives no token%s",
                         tokens->dropped > 0 ? ": the vocabulary lacks its bytes" : "");
    if (!wants_offsets(reading))
        return true;
    for (struct span *at = tokens->offsets + own.start; at < tokens->offsets + own.end; at++)
        *at = span_in_program(reading, (struct span){part.start + at->start, part.start + at->end});
    return true;
}

/* The first token in `range` that starts at or after `offset`, or the end of the range. */
static size_t first_token_from(const struct tokens *tokens, struct span range, size_t offset)
{
    while (range.start < range.end && tokens->offsets[range.start].start < offset)
        range.start++;
    return range.start;
}

/* The tokens in `range` that start within `bytes`. */
static struct span tokens_starting_in(const struct tokens *tokens, struct span range,
                                      struct span bytes)
{
    range.start = first_token_from(tokens, range, bytes.start);
    range.end = first_token_from(tokens, range, bytes.end);
    return range;
}

static struct span tokens_overlapping(const struct tokens *tokens, struct span range,
                                      struct span bytes)
{
    struct span found = tokens_starting_in(tokens, range, bytes);

    if (found.start > 0 && tokens->offsets[found.start - 1].end > bytes.start)
        found.start--;
    return found;
}

static bool find_calls(struct input *input, struct error *err)
{
    const struct program *program = &input->program;
    const struct tokens *tokens = &input->tokens;
    struct span rest = own_tokens(tokens);

    free(input->calls);
    input->call_count = 0;
    input->calls =
        memory_new(min_size(program->call_count, tokens->count), sizeof *input->calls, err);
    if (!input->calls)
        return false;
    for (size_t i = 0, index = 0; i < program->line_count && rest.start < rest.end; i++) {
        const struct program_line *line = &program->lines[i];
        struct span own = tokens_starting_in(tokens, rest, line->text);

        if (program_line_is_call(line) && span_length(own) > 0)
            input->calls[input->call_count++] = (struct input_call){
                .index = index,
                .name = line->name,
                .source = program_source_span(program, line->body),
                .tokens = own,
                .name_tokens = tokens_overlapping(tokens, own, line->name),
            };
        index += program_line_is_call(line);
        rest.start = own.end;
    }
    return true;
}

/* How many tokens it takes to place every window that the options allow. */
static size_t windows_token_limit(const struct input_options *options, size_t overhead)
{
    if (options->overflow != OVERFLOW_WINDOW || options->max_tokens <= overhead)
        return options->max_tokens;

    size_t room = options->max_tokens - overhead;
    if (options->max_windows >= (SIZE_MAX - overhead) / room)
        return SIZE_MAX;
    /* One more token tells whether a call ends with the last window. */
    return (options->max_windows ? options->max_windows : 1) * room + overhead + 1;
}

/* The end of the first window in `rest`. Advances `*call` to the first call after it. */
static size_t window_end(const struct input *input, struct span rest, size_t room, size_t *call)
{
    if (span_length(rest) <= room)
        return rest.end;

    size_t full = rest.start + room, boundary = rest.start;
    while (*call < input->call_count && input->calls[*call].tokens.start <= full)
        boundary = input->calls[(*call)++].tokens.start;
    return boundary > rest.start ? boundary : full;
}

/* Gives each window its range of tokens. */
static bool windows_place(struct input *input, const struct input_options *options,
                          struct error *err)
{
    const struct tokens *tokens = &input->tokens;
    struct span rest = own_tokens(tokens);
    size_t overhead = tokens->leading + tokens->trailing, capacity = 0, call = 0;

    do {
        struct input_window *windows =
            memory_grow(input->windows, &capacity, input->window_count + 1, sizeof *windows, err);
        if (!windows)
            return false;

        struct span own = {rest.start,
                           window_end(input, rest, options->max_tokens - overhead, &call)};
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

/* Gives each window its ids. */
static bool windows_fill(struct input *input, struct error *err)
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

static bool read_whole(const struct reading *reading, struct error *err)
{
    struct input *input = reading->input;
    const struct input_options *options = reading->options;
    struct span all = {0, reading->text->size};
    size_t limit = windows_token_limit(options, tokenizer_overhead(reading->tokenizer));

    if (!tokenize(reading, &input->tokens, all, limit, err))
        return false;
    if (input->tokens.truncated && options->overflow == OVERFLOW_ERROR)
        return error_set(err, ERROR_INVALID, "the program has more than %zu tokens", limit);
    if (!find_calls(input, err) || !windows_place(input, options, err))
        return false;

    /* Read again if the windows ran out, so that calls and warnings cover only what they hold. */
    size_t held = input->windows[input->window_count - 1].tokens.end + input->tokens.trailing;
    return held == input->tokens.count ||
           (tokenize(reading, &input->tokens, all, held, err) && find_calls(input, err));
}

/* Adds a call's tokens as the next window. The post-processor's stay at the program's two ends. */
static bool add_call(struct input *input, const struct tokens *call, struct error *err)
{
    struct tokens *tokens = &input->tokens;
    size_t first = input->window_count == 0 ? 0 : call->leading;

    tokens->count -= tokens->trailing;
    tokens->leading = call->leading;
    tokens->trailing = call->trailing;
    if (tokens->dropped == 0)
        tokens->first_dropped = call->first_dropped;
    tokens->dropped += call->dropped;
    for (size_t i = first; i < call->count; i++) {
        if (!tokens_append(tokens, call->ids[i], call->offsets[i], err))
            return false;
    }

    size_t end = own_tokens(tokens).end;
    input->windows[input->window_count++] = (struct input_window){
        .count = call->count, .tokens = {end - span_length(own_tokens(call)), end}};
    return true;
}

static bool read_each_call(const struct reading *reading, struct error *err)
{
    struct input *input = reading->input;
    const struct buffer *text = reading->text;
    struct tokens call = {0};

    input->windows = memory_new(input->program.call_count, sizeof *input->windows, err);

    bool ok = input->windows != NULL;
    for (struct span line = {0, 0}; ok && line.start < text->size; line.start = line.end + 1) {
        const char *feed = memchr(text->data + line.start, '\n', text->size - line.start);

        line.end = (size_t)(feed - text->data);
        ok = tokenize(reading, &call, line, reading->options->max_tokens, err) &&
             add_call(input, &call, err);
    }
    tokens_release(&call);
    input->call_count = input->window_count;
    return ok && (!wants_offsets(reading) || find_calls(input, err));
}

static bool read_tokens(struct reading *reading, struct error *err)
{
    struct input *input = reading->input;

    if (input->form == FORM_TEXT)
        return read_whole(reading, err);
    if (input->form == FORM_CALLS && input->program.call_count > INPUT_MAX_CALLS)
        return error_set(err, ERROR_TOO_LARGE, "the program has more than %d calls",
                         INPUT_MAX_CALLS);
    reading->text = &reading->form.text;
    return arguments_parse(&input->arguments, &input->program, err) &&
           form_write(&reading->form, input->form, &input->arguments, err) &&
           (input->form == FORM_CALLS ? read_each_call(reading, err) : read_whole(reading, err));
}

size_t input_bytes_read(const struct input *input)
{
    const struct tokens *tokens = &input->tokens;

    return tokens->offsets[tokens->count - tokens->trailing - 1].end;
}

/* A line's record can be 30 times its text, and an input may wait long in a queue. */
static bool forget_unread_lines(struct input *input, struct error *err)
{
    struct program *program = &input->program;
    size_t end = input_bytes_read(input), count = 0, calls = 0;

    while (count < program->line_count && program->lines[count].text.start <= end)
        calls += program_line_is_call(&program->lines[count++]);
    if (count == program->line_count)
        return true;

    struct program_line *lines = memory_copy(program->lines, count * sizeof *lines, err);
    if (!lines)
        return false;
    free(program->lines);
    program->lines = lines;
    program->line_count = program->line_capacity = count;
    program->call_count = calls;
    return true;
}

bool input_prepare(struct input *input, const struct tokenizer *tokenizer, const char *source,
                   size_t size, const struct input_options *options, struct error *err)
{
    struct reading reading = {input, tokenizer, .options = options, .text = &input->program.text};

    assert(!options->raw || options->form == FORM_TEXT);
    input->form = options->form;

    bool ok = program_parse(&input->program, source, size, options->raw, err) &&
              program_check(&input->program, source, err) && read_tokens(&reading, err) &&
              windows_fill(input, err) && warnings_collect(&reading, err) &&
              (!wants_offsets(&reading) || forget_unread_lines(input, err));
    form_text_release(&reading.form);
    return ok;
}

/* As for text, truncation keeps the post-processor's closing tokens if the client sent them. */
bool input_from_ids(struct input *input, const struct tokenizer *tokenizer, const uint32_t *ids,
                    size_t count, size_t max_tokens, struct error *err)
{
    struct tokens frame = {0};
    size_t kept = min_size(count, max_tokens);
    uint32_t *copy = input->tokens.ids = memory_copy(ids, kept * sizeof *ids, err);

    input->windows = memory_new(1, sizeof *input->windows, err);

    bool ok = copy && input->windows && tokenizer_encode(tokenizer, &frame, "", 0, SIZE_MAX, err);
    if (ok && frame.trailing > 0 && kept < count) {
        const uint32_t *closing = frame.ids + frame.leading;

        if (memcmp(ids + count - frame.trailing, closing, frame.trailing * sizeof *ids) == 0)
            memcpy(copy + kept - frame.trailing, closing, frame.trailing * sizeof *ids);
    }
    if (ok) {
        input->tokens.count = kept;
        input->tokens.truncated = kept < count;
        input->windows[input->window_count++] = (struct input_window){copy, kept, {0, kept}};
    }
    tokens_release(&frame);
    return ok;
}

void input_release(struct input *input)
{
    for (size_t i = 0; i < input->warning_count; i++)
        free(input->warnings[i]);
    free(input->warnings);
    free(input->window_ids);
    free(input->windows);
    free(input->calls);
    tokens_release(&input->tokens);
    arguments_release(&input->arguments);
    program_release(&input->program);
    *input = (struct input){0};
}
