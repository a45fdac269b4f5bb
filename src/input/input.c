#include "syzencoder/input/input.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NAMED_LINES 5
#define MAX_WARNINGS    (MAX_NAMED_LINES + 6) /* and their count, and one of each other kind */
#define NO_BREAK_SPACE  "\xc2\xa0"
#define EXCERPT_SIZE    40
#define IDS_DECODED     4096

/* One run of input_prepare(). */
struct reading {
    struct input *input;
    const struct tokenizer *tokenizer;
    const struct input_options *options;
    struct form_text form;     /* empty in FORM_TEXT */
    const struct buffer *text; /* the form's or the program's; tokens.first_dropped is in this */
};

static struct span span_in_program(const struct reading *reading, struct span span)
{
    return reading->input->form == FORM_TEXT ? span : form_origin(&reading->form, span);
}

static struct span own_tokens(const struct tokens *tokens)
{
    return (struct span){tokens->leading, tokens->count - tokens->trailing};
}

/* Replaces `tokens` with those of a part of the text. */
static bool tokenize(const struct reading *reading, struct tokens *tokens, struct span part,
                     size_t limit, struct error *err)
{
    if (!tokenizer_encode(reading->tokenizer, tokens, reading->text->data + part.start,
                          span_length(part), limit, err))
        return false;

    struct span own = own_tokens(tokens);
    if (span_length(own) == 0)
        return error_set(err, ERROR_INVALID, "the text gives no token%s",
                         tokens->dropped > 0 ? ": the vocabulary lacks its bytes" : "");
    for (struct span *at = tokens->offsets + own.start; at < tokens->offsets + own.end; at++)
        *at = span_in_program(reading, (struct span){part.start + at->start, part.start + at->end});
    tokens->first_dropped += part.start;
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
    return ok && find_calls(input, err);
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

/* Takes `warning`, which is NULL if it could not be made. */
static bool add_warning(struct input *input, char *warning)
{
    if (warning)
        input->warnings[input->warning_count++] = warning;
    return warning != NULL;
}

/* Appends the start of `text`, in whole characters that are safe to print. */
static void append_excerpt(struct buffer *out, const char *text, size_t size)
{
    size_t at = 0;

    while (at < min_size(size, EXCERPT_SIZE)) {
        uint32_t c;
        size_t length = utf8_decode(text + at, size - at, &c);

        if (utf8_is_unsafe(c))
            buffer_puts(out, c == '\t' ? " " : "?");
        else
            buffer_append(out, text + at, length);
        at += length;
    }
    buffer_puts(out, at < size ? "..." : "");
}

static bool warn_of_line(struct input *input, const struct program_line *line, struct error *err)
{
    struct buffer excerpt = {0};

    append_excerpt(&excerpt, input->program.text.data + line->body.start, span_length(line->body));

    bool ok = buffer_check(&excerpt, err) &&
              add_warning(input, memory_format(err, "line %zu is not a call: %s", line->number,
                                               excerpt.data));
    buffer_release(&excerpt);
    return ok;
}

static bool warn_of_lines(struct input *input, struct error *err)
{
    const struct program *program = &input->program;
    size_t total = program->line_count - program->call_count;

    for (size_t i = 0; input->warning_count < min_size(total, MAX_NAMED_LINES); i++) {
        if (!program_line_is_call(&program->lines[i]) &&
            !warn_of_line(input, &program->lines[i], err))
            return false;
    }
    return total <= MAX_NAMED_LINES ||
           add_warning(input, memory_format(err, "%zu lines in all are not calls", total));
}

static bool warn_of_joined_calls(struct input *input, struct error *err)
{
    size_t number = input->program.first_joined;

    return number == 0 ||
           add_warning(
               input,
               memory_format(
                   err,
                   "line %zu has several calls, which were split: its line ends may have been lost",
                   number));
}

static bool warn_of_hidden_calls(struct input *input, struct error *err)
{
    size_t number = input->program.first_hiding;

    return number == 0 ||
           add_warning(input, memory_format(err,
                                            "the comment on line %zu holds calls, which were not "
                                            "read: its line ends may have been lost",
                                            number));
}

/* Text copied from a web page or an email often has no-break spaces, and still looks right. */
static bool warn_of_no_break_space(struct input *input, struct error *err)
{
    const struct buffer *text = &input->program.text;
    const char *found = memmem(text->data, text->size, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE));

    if (!found)
        return true;

    size_t at = (size_t)(found - text->data);
    size_t offset = program_source_span(&input->program, (struct span){at, at + 1}).start;
    return add_warning(
        input, memory_format(err, "a no-break space at offset %zu is not read as a blank", offset));
}

static bool warn_of_opaque_calls(struct input *input, struct error *err)
{
    const struct arguments *arguments = &input->arguments;
    size_t count = 0, offset = 0;

    for (size_t i = 0; i < arguments->call_count; i++) {
        const struct call *call = &arguments->calls[i];
        const struct argument *first = argument_child(call->arguments);

        if (first && first->kind == ARGUMENT_OPAQUE && count++ == 0)
            offset = program_source_span(&input->program, call->text).start;
    }
    return count == 0 ||
           add_warning(input, memory_format(err,
                                            "the arguments of %zu call%s do not parse, "
                                            "starting at offset %zu",
                                            count, count == 1 ? "" : "s", offset));
}

static bool warn_of_dropped_bytes(const struct reading *reading, struct error *err)
{
    struct input *input = reading->input;
    size_t count = input->tokens.dropped, first = input->tokens.first_dropped;

    if (count == 0)
        return true;

    unsigned char byte = reading->text->data[first];
    struct span place = span_in_program(reading, (struct span){first, first + 1});
    size_t offset = program_source_span(&input->program, place).start;
    return add_warning(input, memory_format(err,
                                            "dropped %zu byte%s that the vocabulary lacks, "
                                            "starting with 0x%02x at offset %zu",
                                            count, count == 1 ? "" : "s", byte, offset));
}

/* What a client should know about text that was accepted. */
static bool warnings_collect(const struct reading *reading, struct error *err)
{
    struct input *input = reading->input;

    input->warnings = memory_new(MAX_WARNINGS, sizeof *input->warnings, err);
    return input->warnings && warn_of_lines(input, err) && warn_of_joined_calls(input, err) &&
           warn_of_hidden_calls(input, err) && warn_of_no_break_space(input, err) &&
           warn_of_opaque_calls(input, err) && warn_of_dropped_bytes(reading, err);
}

bool input_warn(struct input *input, char *warning, struct error *err)
{
    size_t capacity = input->warning_count;
    char **warnings = warning ? memory_grow(input->warnings, &capacity, input->warning_count + 1,
                                            sizeof *warnings, err)
                              : NULL;

    if (!warnings) {
        free(warning);
        return false;
    }
    input->warnings = warnings;
    return add_warning(input, warning);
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
              forget_unread_lines(input, err);
    form_text_release(&reading.form);
    return ok;
}

/* Another tokenizer's ids often lie within our vocabulary, but never spell a call in it. */
static bool warn_of_foreign_ids(struct input *input, const struct tokenizer *tokenizer,
                                const uint32_t *ids, size_t count, struct error *err)
{
    struct buffer text = {0};
    struct program program = {0};
    bool ok = (tokenizer_decode(tokenizer, &text, ids, min_size(count, IDS_DECODED), true, err) &&
               program_parse(&program, text.data ? text.data : "", text.size, false, err)) ||
              err->kind == ERROR_INVALID;

    if (ok && program.call_count == 0) {
        input->warnings = memory_new(1, sizeof *input->warnings, err);
        ok = input->warnings &&
             add_warning(input, memory_format(err, "the ids spell no call: " INPUT_FOREIGN_IDS));
    }
    program_release(&program);
    buffer_release(&text);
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
    return ok && warn_of_foreign_ids(input, tokenizer, ids, count, err);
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
