#include "syzencoder/syz/traits.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/hash.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/syz/arguments.h"

#include <string.h>

/* A manager's limits. */
#define MOST_CALLS 40
#define MOST_BYTES (16 * MIB)

static void append_span(struct buffer *out, const char *text, size_t start, size_t end)
{
    buffer_append(out, text + start, end - start);
}

/* Writes the call without its addresses, and with each resource named by where it was made. */
static void write_twin(struct buffer *out, const struct arguments *arguments,
                       const struct call *call)
{
    const char *text = arguments->text;
    const struct argument *end = call->arguments + call->arguments->extent;
    size_t at = call->name.start;

    for (const struct argument *node = call->arguments; node < end; node++) {
        if (node->kind == ARGUMENT_POINTER || node->kind == ARGUMENT_REGION) {
            append_span(out, text, at, node->text.start + 1);
            for (at = node->text.start + 1; at < node->text.end && !strchr("=/", text[at]);)
                at++;
        } else if (node->kind == ARGUMENT_OUTPUT || node->kind == ARGUMENT_RESOURCE) {
            append_span(out, text, at, node->name.start);
            at = node->name.end;
        }
        if (node->kind == ARGUMENT_RESOURCE) {
            const struct argument *output = node->resource.output;
            const struct call *maker = node->resource.maker;

            buffer_printf(out, "#%td.%u", maker ? maker - arguments->calls : -1,
                          output ? output->ordinal : 0);
        }
    }
    append_span(out, text, at, call->text.end);
    buffer_puts(out, "\n");
}

/* A string that ends with NUL. A path that starts with a dot is only one of the fuzzer's files. */
static bool is_name(const char *text, struct span data)
{
    static const char ending[] = "\\x00'";

    return span_length(data) > sizeof ending && !strchr(".\\", text[data.start + 1]) &&
           span_starts_with(text, (struct span){data.end - strlen(ending), data.end}, ending);
}

/* Adds what sets the call's kind apart to `marks`, and notes an image that was left out. */
static void mark_call(struct hash_index *marks, struct traits *traits, const char *text,
                      const struct call *call)
{
    const struct argument *end = call->arguments + call->arguments->extent;
    uint64_t name = digest_short(text + call->name.start, span_length(call->name)) | 1;
    uint32_t number;

    /* Data before this node is a whole message, a guest's code, or a part of an image. */
    bool has_blobs = span_starts_with(text, call->name, "syz_mount_image") ||
                     span_starts_with(text, call->name, "syz_read_part_table") ||
                     span_starts_with(text, call->name, "syz_kvm_");
    const struct argument *blobs_end = has_blobs ? end : call->arguments;

    hash_index_add(marks, name, &number);
    for (const struct argument *node = call->arguments; node < end; node++) {
        bool is_whole = node->kind == ARGUMENT_IMAGE || node->kind == ARGUMENT_OPAQUE;
        struct span mark = is_whole ? node->text : node->name;

        if (node->kind == ARGUMENT_POINTER && node->pointer.squashed && node >= blobs_end)
            blobs_end = node + node->extent;
        if (is_whole || node->kind == ARGUMENT_UNION ||
            (node->kind == ARGUMENT_DATA && (node < blobs_end || is_name(text, mark))))
            hash_index_add(marks, name * digest_short(text + mark.start, span_length(mark)),
                           &number);
        traits->unfit |=
            node->kind == ARGUMENT_IMAGE && span_starts_with(text, mark, "\"<<IMAGE>>");
    }
}

static void write_seed(struct buffer *out, const char *text, const struct call *call)
{
    struct span rest = call->properties;
    size_t kept = 0;

    append_span(out, text, call->text.start, call->arguments->text.end);
    while (span_length(rest) > 1) {
        rest.start += 1 + strspn(text + rest.start + 1, " \t");

        size_t end = min_size(rest.start + strcspn(text + rest.start, ",)"), rest.end);
        if (!span_starts_with(text, rest, "fail_nth")) {
            buffer_puts(out, kept++ > 0 ? ", " : " (");
            append_span(out, text, rest.start, end);
        }
        rest.start = end;
    }
    buffer_puts(out, kept > 0 ? ")\n" : "\n");
}

bool traits_find(struct traits *traits, struct buffer *seed, const char *source, size_t size,
                 struct error *err)
{
    struct program program = {0};
    struct arguments arguments = {0};
    struct buffer twin = {0};
    struct hash_index marks = {0};
    bool ok = program_parse(&program, source, size, false, err) &&
              arguments_parse(&arguments, &program, err) &&
              hash_index_reserve(&marks, arguments.node_count + 1, err);

    *traits = (struct traits){0};
    for (size_t i = 0; ok && i < arguments.call_count; i++) {
        const struct call *call = &arguments.calls[i];

        write_twin(&twin, &arguments, call);
        mark_call(&marks, traits, arguments.text, call);
        traits->length += (uint32_t)span_length(call->text) + 1;
        if (seed)
            write_seed(seed, arguments.text, call);
    }
    for (size_t i = 0; i < marks.count; i++)
        traits->kind += marks.hashes[i];
    traits->unfit |= arguments.call_count > MOST_CALLS || traits->length > MOST_BYTES;
    if (twin.size > 0) {
        traits->twins = digest_short(twin.data, twin.size);
    } else { /* Text with no call, or too much to parse, is like only its own copies. */
        uint64_t digest = digest_short(source, size);

        *traits = (struct traits){digest, digest, (uint32_t)size, .unfit = true};
    }
    ok = (ok || err->kind != ERROR_MEMORY) && buffer_check(&twin, err) &&
         (!seed || buffer_check(seed, err));
    hash_index_release(&marks);
    buffer_release(&twin);
    arguments_release(&arguments);
    program_release(&program);
    return ok;
}
