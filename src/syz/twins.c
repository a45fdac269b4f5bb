#include "syzencoder/syz/twins.h"

#include "syzencoder/syz/arguments.h"

#include <string.h>

/* Copies a program's text, with some ranges left out. */
struct copier {
    struct buffer *out;
    const char *text;
    size_t at;
};

static void skip_range(struct copier *copier, struct span range)
{
    buffer_append(copier->out, copier->text + copier->at, range.start - copier->at);
    copier->at = range.end;
}

/* What follows the & up to the pointee, or up to a region's size. */
static struct span address_of(const char *text, const struct argument *pointer)
{
    struct span address = {pointer->text.start + 1, pointer->text.start + 1};

    while (address.end < pointer->text.end && !strchr("=/", text[address.end]))
        address.end++;
    return address;
}

static void write_call(struct buffer *out, const struct arguments *arguments,
                       const struct call *call)
{
    struct copier copier = {out, arguments->text, call->name.start};
    const struct argument *end = call->arguments + call->arguments->extent;

    for (const struct argument *node = call->arguments; node < end; node++) {
        if (node->kind == ARGUMENT_POINTER || node->kind == ARGUMENT_REGION)
            skip_range(&copier, address_of(arguments->text, node));
        else if (node->kind == ARGUMENT_OUTPUT || node->kind == ARGUMENT_RESOURCE)
            skip_range(&copier, node->name);
        if (node->kind == ARGUMENT_RESOURCE) {
            const struct argument *output = node->resource.output;
            const struct call *maker = node->resource.maker;

            buffer_printf(out, "#%td.%u", maker ? maker - arguments->calls : -1,
                          output ? output->ordinal : 0);
        }
    }
    skip_range(&copier, (struct span){call->text.end, call->text.end});
    buffer_puts(out, "\n");
}

bool twins_write(struct buffer *out, size_t *length, const char *source, size_t size,
                 struct error *err)
{
    struct program program = {0};
    struct arguments arguments = {0};
    bool ok = program_parse(&program, source, size, false, err) &&
              arguments_parse(&arguments, &program, err);

    *length = 0;
    for (size_t i = 0; ok && i < arguments.call_count; i++) {
        write_call(out, &arguments, &arguments.calls[i]);
        *length += span_length(arguments.calls[i].text) + 1;
    }
    arguments_release(&arguments);
    program_release(&program);
    return ok && buffer_check(out, err);
}
