/* The input is a program's source. */
#include "syzencoder/syz/form.h"

#include <assert.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool is_within(struct span inner, struct span outer)
{
    return outer.start <= inner.start && inner.start <= inner.end && inner.end <= outer.end;
}

/* NOLINTNEXTLINE(misc-no-recursion): ARGUMENT_MAX_DEPTH bounds it */
static void check_tree(const struct arguments *arguments, const struct call *call,
                       const struct argument *node)
{
    struct span rest = node->text;
    uint8_t bytes[300];

    if (node->kind == ARGUMENT_DATA)
        assert(arguments_decode(arguments, node, bytes, sizeof bytes) <= node->size);
    if (node->kind == ARGUMENT_RESOURCE && node->resource.maker)
        assert(node->resource.maker < call);
    argument_for_each (child, node) {
        assert(is_within(child->text, rest) && child + child->extent <= node + node->extent);
        check_tree(arguments, call, child);
        rest.start = child->text.end;
    }
}

/* Each line of a form stands for its own call, and the bytes of a line keep their order. */
static void check_form(const struct arguments *arguments, enum form form)
{
    struct form_text out = {0};
    struct error err;

    if (form_write(&out, form, arguments, &err)) {
        const struct call *call = arguments->calls;

        for (size_t at = 0, latest = 0; at < out.text.size; at++) {
            struct span origin = form_origin(&out, (struct span){at, at + 1});

            assert(is_within(origin, (struct span){call->name.start, call->text.end + 1}));
            assert(origin.start >= latest);
            latest = origin.start;
            call += out.text.data[at] == '\n';
        }
        assert(call == arguments->calls + arguments->call_count);
    }
    form_text_release(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct program program = {0};
    struct arguments arguments = {0};
    struct error err;

    if (program_parse(&program, (const char *)data, size, false, &err) && program.call_count > 0 &&
        arguments_parse(&arguments, &program, &err)) {
        for (const struct call *call = arguments.calls; call < arguments.calls + program.call_count;
             call++) {
            assert(is_within(call->arguments->text, call->text));
            check_tree(&arguments, call, call->arguments);
        }
        check_form(&arguments, FORM_CANONICAL);
        check_form(&arguments, FORM_CALLS);
    }
    arguments_release(&arguments);
    program_release(&program);
    return 0;
}
