/* Warnings about an input that was accepted. */
#include "reading.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>
#include <string.h>

#define MAX_NAMED_LINES 5
#define NO_BREAK_SPACE  "\xc2\xa0"
#define EXCERPT_SIZE    40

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
    warnings[input->warning_count++] = warning;
    return true;
}

/* Formats a warning. It expects `input` and `err` in scope. */
#define WARN(...) input_warn(input, memory_format(err, __VA_ARGS__), err)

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
              WARN("line %zu is not a call: %s", line->number, excerpt.data);
    buffer_release(&excerpt);
    return ok;
}

static bool warn_of_lines(struct input *input, struct error *err)
{
    const struct program *program = &input->program;
    size_t total = program->line_count - program->call_count;

    for (size_t i = 0, end = input->warning_count + min_size(total, MAX_NAMED_LINES);
         input->warning_count < end; i++) {
        if (!program_line_is_call(&program->lines[i]) &&
            !warn_of_line(input, &program->lines[i], err))
            return false;
    }
    return total <= MAX_NAMED_LINES || WARN("%zu lines in all are not calls", total);
}

static bool warn_of_joined_calls(struct input *input, struct error *err)
{
    size_t number = input->program.first_joined;

    return number == 0 ||
           WARN("line %zu has several calls, which were split: its line ends may have been lost",
                number);
}

static bool warn_of_hidden_calls(struct input *input, struct error *err)
{
    size_t number = input->program.first_hiding;

    return number == 0 || WARN("the comment on line %zu holds calls, which were not "
                               "read: its line ends may have been lost",
                               number);
}

/* Text copied from a web page or an email often has no-break spaces, and still looks right. */
static bool warn_of_no_break_space(struct input *input, struct error *err)
{
    const struct buffer *text = &input->program.text;
    /* Nearly every program is ASCII, and memchr() shows that many times faster. */
    const char *found = memchr(text->data, NO_BREAK_SPACE[0], text->size)
                            ? memmem(text->data, text->size, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE))
                            : NULL;

    if (!found)
        return true;

    size_t at = (size_t)(found - text->data);
    size_t offset = program_source_span(&input->program, (struct span){at, at + 1}).start;
    return WARN("a no-break space at offset %zu is not read as a blank", offset);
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
    return count == 0 || WARN("the arguments of %zu call%s do not parse, "
                              "starting at offset %zu",
                              count, count == 1 ? "" : "s", offset);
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
    return WARN("dropped %zu byte%s that the vocabulary lacks, "
                "starting with 0x%02x at offset %zu",
                count, count == 1 ? "" : "s", byte, offset);
}

/* What the model misses comes first. As text, it reads even a line that is not a call. */
bool warnings_collect(const struct reading *reading, struct error *err)
{
    struct input *input = reading->input;
    bool as_text = input->form == FORM_TEXT;

    if (!(as_text || warn_of_lines(input, err)) || !warn_of_hidden_calls(input, err) ||
        !warn_of_opaque_calls(input, err))
        return false;
    input->misread = input->warning_count > 0;
    return (!as_text || warn_of_lines(input, err)) && warn_of_joined_calls(input, err) &&
           warn_of_no_break_space(input, err) && warn_of_dropped_bytes(reading, err);
}
