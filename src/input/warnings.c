#include "warnings.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <string.h>

#define MAX_NAMED_LINES 5
#define MAX_WARNINGS    (MAX_NAMED_LINES + 3) /* and a count, no-break spaces, dropped bytes */
#define NO_BREAK_SPACE  "\xc2\xa0"
#define EXCERPT_SIZE    40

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

/* Text that was copied from a web page or a mail often has them, and looks right. */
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

static bool warn_of_dropped_bytes(struct input *input, struct error *err)
{
    size_t count = input->tokens.dropped, first = input->tokens.first_dropped;

    if (count == 0)
        return true;

    unsigned char byte = input->program.text.data[first];
    size_t offset = program_source_span(&input->program, (struct span){first, first + 1}).start;
    return add_warning(input, memory_format(err,
                                            "dropped %zu byte%s that the vocabulary lacks, "
                                            "starting with 0x%02x at offset %zu",
                                            count, count == 1 ? "" : "s", byte, offset));
}

bool warnings_collect(struct input *input, struct error *err)
{
    input->warnings = memory_new(MAX_WARNINGS, sizeof *input->warnings, err);
    return input->warnings && warn_of_lines(input, err) && warn_of_no_break_space(input, err) &&
           warn_of_dropped_bytes(input, err);
}
