#include "syzencoder/input/input.h"

#include "warnings.h"
#include "windows.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

static bool tokenize(struct input *input, const struct tokenizer *tokenizer, size_t limit,
                     struct error *err)
{
    const struct buffer *text = &input->program.text;
    struct tokens *tokens = &input->tokens;

    if (!tokenizer_encode(tokenizer, tokens, text->data, text->size, limit, err))
        return false;
    if (tokens->count == tokens->leading + tokens->trailing)
        return error_set(err, ERROR_INVALID, "the text gives no token%s",
                         tokens->dropped > 0 ? ": the vocabulary lacks its bytes" : "");
    return true;
}

/* The first token in `range` that starts at or after `offset`, or the end of the range. */
static size_t first_token_from(const struct tokens *tokens, struct span range, size_t offset)
{
    while (range.start < range.end && tokens->offsets[range.start].start < offset)
        range.start++;
    return range.start;
}

/* Those in `range` that start in `bytes`. */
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
    struct span rest = {tokens->leading, tokens->count - tokens->trailing};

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

static bool read_tokens(struct input *input, const struct tokenizer *tokenizer,
                        const struct input_options *options, struct error *err)
{
    size_t limit = windows_token_limit(options, tokenizer_overhead(tokenizer));

    if (!tokenize(input, tokenizer, limit, err))
        return false;
    if (input->tokens.truncated && options->overflow == OVERFLOW_ERROR)
        return error_set(err, ERROR_INVALID, "the program has more than %zu tokens", limit);
    if (!find_calls(input, err) || !windows_place(input, options, err))
        return false;

    /* Read again if the windows ran out, so that calls and warnings cover only what they hold. */
    size_t held = input->windows[input->window_count - 1].tokens.end + input->tokens.trailing;
    return held == input->tokens.count ||
           (tokenize(input, tokenizer, held, err) && find_calls(input, err));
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
    return program_parse(&input->program, source, size, options->raw, err) &&
           program_check(&input->program, source, err) &&
           read_tokens(input, tokenizer, options, err) && windows_fill(input, err) &&
           warnings_collect(input, err) && forget_unread_lines(input, err);
}

/*
 * Truncation keeps the post-processor's closing tokens if the client had them, as it does for text.
 */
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
    program_release(&input->program);
    *input = (struct input){0};
}
