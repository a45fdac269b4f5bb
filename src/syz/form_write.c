/* Writes canonical-1 and calls-1. Both are stored formats: see docs/internals/forms.md. */
#include "syzencoder/syz/form.h"

#include "syzencoder/syz/scanner.h"

#include "syzencoder/base/hash.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Every use of a resource repeats its maker, so a form can be far longer than its program. */
#define MAX_FORM_MIB 4

enum { CANONICAL_STRING_BYTES = 128, CANONICAL_BLOB_BYTES = 16, CANONICAL_ELEMENTS = 8 };
enum { BRIEF_STRING_BYTES = 40, BRIEF_BLOB_BYTES = 4, BRIEF_ELEMENTS = 2 };
enum { BRIEF_LEAVES = 6, BRIEF_DEPTH = 3, MAKER_VALUES = 3, MAKER_ARGUMENTS = 9 };

struct writer {
    struct form_text *out;
    const struct arguments *arguments;
    size_t *ordinals; /* canonical-1: [call_count] each call's among those of its name, from 1 */
    size_t leaves;    /* calls-1: how many more the top-level argument may have */
    bool failed;      /* then nothing more is written, and `err` says why */
    struct error *err;
};

/* Text, and the pieces that tie it to the program */

static inline void put_bytes(struct writer *writer, const char *bytes, size_t size)
{
    if (!writer->failed && size > MAX_FORM_MIB * MIB - writer->out->text.size)
        writer->failed = !error_set(writer->err, ERROR_TOO_LARGE,
                                    "the program's form has more than %d MiB", MAX_FORM_MIB);
    if (!writer->failed)
        buffer_append(&writer->out->text, bytes, size);
}

static inline void put(struct writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

static void put_span(struct writer *writer, struct span span)
{
    put_bytes(writer, writer->arguments->text + span.start, span_length(span));
}

/* Most of a form is numbers, and printf() would take most of the time. */
static void put_digits(struct writer *writer, uint64_t number, size_t fewest)
{
    char digits[16];
    size_t count = 0;

    for (; number > 0 || count < fewest; number >>= 4)
        digits[sizeof digits - ++count] = "0123456789abcdef"[number & 15];
    put_bytes(writer, digits + sizeof digits - count, count);
}

static void put_number(struct writer *writer, const char *before, uint64_t number)
{
    put(writer, before);
    put(writer, "0x");
    put_digits(writer, number, 1);
}

static void put_count(struct writer *writer, const char *before, uint64_t count)
{
    char digits[sizeof "18446744073709551615"];

    snprintf(digits, sizeof digits, "%" PRIu64, count);
    put(writer, before);
    put(writer, digits);
}

/* Makes a piece of what was put since the last one. */
static inline void end_piece(struct writer *writer, struct span origin, bool is_word)
{
    struct form_text *out = writer->out;
    struct form_piece *pieces = NULL;

    if (!writer->failed)
        pieces = memory_grow(out->pieces, &out->piece_capacity, out->piece_count + 1,
                             sizeof *pieces, writer->err);
    writer->failed = !pieces;
    if (pieces) {
        out->pieces = pieces;
        pieces[out->piece_count++] = (struct form_piece){out->text.size, origin, is_word};
    }
}

static void end_word(struct writer *writer, struct span origin)
{
    end_piece(writer, origin, true);
}

static void write_punctuation(struct writer *writer, const char *text, size_t start, size_t end)
{
    put(writer, text);
    end_piece(writer, (struct span){start, end}, false);
}

/* These three take a struct, an array or a call's arguments, and keep its kind of bracket. */
static void write_opening(struct writer *writer, const struct argument *list)
{
    struct span bracket = {list->text.start, list->text.start + 1};

    put_span(writer, bracket);
    end_piece(writer, bracket, false);
}

static void write_comma(struct writer *writer, const struct argument *previous,
                        const struct argument *next)
{
    if (previous)
        write_punctuation(writer, ", ", previous->text.end, next->text.start);
}

static void write_closing(struct writer *writer, const struct argument *list)
{
    struct span bracket = {list->text.end - 1, list->text.end};

    put_span(writer, bracket);
    end_piece(writer, bracket, false);
}

/* The part of a pointer, a union or an output before the child that is written after it. */
static struct span head_of(const struct argument *node, const struct argument *child)
{
    return child ? argument_head(node) : node->text;
}

/* Data */

/* The start of a data argument, without the zeros that end that part. */
struct excerpt {
    uint8_t bytes[CANONICAL_STRING_BYTES];
    size_t size;
    bool is_string; /* not empty, and all printable ASCII */
};

static void excerpt_read(struct excerpt *excerpt, const struct writer *writer,
                         const struct argument *data, size_t string_bytes, size_t blob_bytes)
{
    size_t size = arguments_decode(writer->arguments, data, excerpt->bytes, string_bytes);

    while (size > 0 && excerpt->bytes[size - 1] == 0)
        size--;
    excerpt->is_string = size > 0;
    for (size_t i = 0; i < size; i++)
        excerpt->is_string &= excerpt->bytes[i] >= ' ' && excerpt->bytes[i] <= '~';
    excerpt->size = excerpt->is_string ? size : min_size(size, blob_bytes);
}

/* `ending` goes before the closing quote. */
static void put_excerpt(struct writer *writer, const struct excerpt *excerpt, const char *ending)
{
    const char *quote = excerpt->is_string ? "'" : "\"";

    put(writer, quote);
    for (const uint8_t *byte = excerpt->bytes; byte < excerpt->bytes + excerpt->size; byte++) {
        if (!excerpt->is_string) {
            put_digits(writer, *byte, 2);
            continue;
        }
        if (*byte == '\'' || *byte == '\\')
            put(writer, "\\");
        put_bytes(writer, (const char *)byte, 1);
    }
    put(writer, ending);
    put(writer, quote);
}

/* canonical-1 */

/*
 * Whether syzkaller would fill in the same if the argument were left out. An explicit 0x0 may not
 * be: a resource's default is often -1, and a constant's is its value.
 */
static bool is_default(const struct argument *node)
{
    for (const struct argument *at = node; at < node + node->extent; at++) {
        bool is_empty_array = at->kind == ARGUMENT_ARRAY && at->extent == 1;
        bool was_not_made = at->kind == ARGUMENT_RESOURCE && !at->resource.maker;

        if (at->kind != ARGUMENT_NIL && at->kind != ARGUMENT_STRUCT && !is_empty_array &&
            !was_not_made)
            return false;
    }
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): ARGUMENT_MAX_DEPTH bounds it */
static void write_canonical(struct writer *writer, const struct argument *node);

/* Writes the first `count` children. */
static void write_canonical_list(struct writer *writer, const struct argument *list, size_t count)
{
    const struct argument *previous = NULL;
    size_t total = 0;

    write_opening(writer, list);
    argument_for_each (child, list) {
        if (total++ >= count)
            continue;
        write_comma(writer, previous, child);
        write_canonical(writer, child);
        previous = child;
    }
    if (list->kind == ARGUMENT_ARRAY && previous && total > count) {
        put_count(writer, ", +", total - count);
        end_word(writer, (struct span){previous[previous->extent].text.start, list->text.end - 1});
    }
    write_closing(writer, list);
}

static size_t fields_before_defaults(const struct argument *list)
{
    size_t count = 0, seen = 0;

    argument_for_each (child, list) {
        seen++;
        if (!is_default(child))
            count = seen;
    }
    return count;
}

static void put_canonical_data(struct writer *writer, const struct argument *data)
{
    struct excerpt excerpt;

    excerpt_read(&excerpt, writer, data, CANONICAL_STRING_BYTES, CANONICAL_BLOB_BYTES);

    bool terminated =
        excerpt.is_string && excerpt.size < CANONICAL_STRING_BYTES && data->size > excerpt.size;
    put_excerpt(writer, &excerpt, terminated ? "\\x00" : "");
    if (data->size > excerpt.size + terminated)
        put_count(writer, "/", data->size);
}

static void put_canonical_resource(struct writer *writer, const struct argument *use)
{
    const struct call *maker = use->resource.maker;

    if (!maker) {
        put(writer, "nil");
        return;
    }
    put_span(writer, maker->name);
    put_count(writer, "#", writer->ordinals[maker - writer->arguments->calls]);
    if (use->resource.output)
        put_count(writer, ".", use->resource.output->ordinal);
    if (use->resource.divisor)
        put_number(writer, "/", use->resource.divisor);
    if (use->resource.addend)
        put_number(writer, "+", use->resource.addend);
}

/* Numbers, AUTO, nil and images, which the two forms spell alike. */
static void put_scalar(struct writer *writer, const struct argument *node)
{
    if (node->kind == ARGUMENT_NUMBER)
        put_number(writer, "", node->number);
    else if (node->kind == ARGUMENT_IMAGE)
        put(writer, "image");
    else
        put(writer, node->kind == ARGUMENT_AUTO ? "AUTO" : "nil");
}

static void write_canonical(struct writer *writer, const struct argument *node)
{
    const struct argument *child = argument_child(node);

    if (node->kind == ARGUMENT_STRUCT || node->kind == ARGUMENT_ARRAY) {
        write_canonical_list(writer, node,
                             node->kind == ARGUMENT_ARRAY ? CANONICAL_ELEMENTS
                                                          : fields_before_defaults(node));
        return;
    }

    bool squashed = node->kind == ARGUMENT_POINTER && node->pointer.squashed;
    if (child && !squashed && is_default(child))
        child = NULL;

    switch (node->kind) {
    case ARGUMENT_POINTER:
        put(writer, squashed ? "&ANY=" : "&");
        break;
    case ARGUMENT_REGION:
        put_number(writer, "&(", node->pointer.address);
        put_number(writer, "/", node->pointer.size);
        put(writer, child ? ")=" : ")");
        break;
    case ARGUMENT_UNION:
        put(writer, "@");
        put_span(writer, node->name);
        put(writer, child ? "=" : "");
        break;
    case ARGUMENT_OUTPUT:
        put(writer, "<>");
        break;
    case ARGUMENT_RESOURCE:
        put_canonical_resource(writer, node);
        break;
    case ARGUMENT_DATA:
        put_canonical_data(writer, node);
        break;
    case ARGUMENT_OPAQUE:
        put_span(writer, node->text);
        break;
    default:
        put_scalar(writer, node);
    }
    end_piece(writer, head_of(node, child), !child || node->kind != ARGUMENT_POINTER);
    if (child)
        write_canonical(writer, child);
}

static void write_properties(struct writer *writer, struct span properties)
{
    const char *text = writer->arguments->text;

    if (span_length(properties) == 0)
        return;
    put(writer, " ");
    for (size_t at = properties.start; at < properties.end; at++) {
        if (!is_blank(text[at]))
            put_bytes(writer, text + at, 1);
        if (text[at] == ',' || text[at] == ':')
            put(writer, " ");
    }
    end_word(writer, properties);
}

/* Counting by name leaves a resource's spelling alone when other calls come and go. */
static bool number_calls(struct writer *writer)
{
    const struct arguments *arguments = writer->arguments;
    size_t count = arguments->call_count;
    struct strings names = {0};
    uint32_t name;

    /* The second half counts the calls of each name. */
    writer->ordinals = memory_new(2 * count, sizeof(size_t), writer->err);

    bool ok = writer->ordinals != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        struct span own = arguments->calls[i].name;

        ok = strings_add(&names, arguments->text + own.start, span_length(own), &name, writer->err);
        if (ok)
            writer->ordinals[i] = ++writer->ordinals[count + name];
    }
    strings_release(&names);
    return ok;
}

/* calls-1 */

static void put_maker_name(struct writer *writer, const struct argument *use)
{
    if (use->resource.maker)
        put_span(writer, use->resource.maker->name);
    else
        put(writer, "nil");
}

/* Puts a maker's top-level argument if it is a number, a string or a resource. */
static bool put_maker_argument(struct writer *writer, const struct argument *node,
                               const char *before)
{
    const struct argument *data = node->kind == ARGUMENT_POINTER ? argument_child(node) : node;
    struct excerpt excerpt;

    if (node->kind == ARGUMENT_NUMBER) {
        put_number(writer, before, node->number);
        return true;
    }
    if (node->kind == ARGUMENT_RESOURCE) {
        put(writer, before);
        put_maker_name(writer, node);
        return true;
    }
    if (!data || data->kind != ARGUMENT_DATA)
        return false;
    excerpt_read(&excerpt, writer, data, BRIEF_STRING_BYTES, 0);
    if (excerpt.is_string) {
        put(writer, before);
        put(writer, data == node ? "" : "&");
        put_excerpt(writer, &excerpt, "");
    }
    return excerpt.is_string;
}

static void put_maker(struct writer *writer, const struct argument *use)
{
    size_t seen = 0, values = 0;
    const char *before = "";

    put_maker_name(writer, use);
    if (!use->resource.maker)
        return;
    put(writer, "(");
    argument_for_each (node, use->resource.maker->arguments) {
        if (seen++ == MAKER_ARGUMENTS || values == MAKER_VALUES)
            break;
        if (put_maker_argument(writer, node, before)) {
            before = ", ";
            values += node->kind != ARGUMENT_RESOURCE;
        }
    }
    put(writer, ")");
}

static void put_brief_leaf(struct writer *writer, const struct argument *node)
{
    struct excerpt excerpt;

    switch (node->kind) {
    case ARGUMENT_STRUCT:
        put(writer, "{}");
        break;
    case ARGUMENT_ARRAY:
        put(writer, "[]");
        break;
    case ARGUMENT_REGION:
        put(writer, "vma");
        break;
    case ARGUMENT_OUTPUT:
        put(writer, "out");
        break;
    case ARGUMENT_RESOURCE:
        put_maker(writer, node);
        break;
    case ARGUMENT_DATA:
        excerpt_read(&excerpt, writer, node, BRIEF_STRING_BYTES, BRIEF_BLOB_BYTES);
        put_excerpt(writer, &excerpt, "");
        break;
    case ARGUMENT_OPAQUE:
        put_bytes(writer, writer->arguments->text + node->text.start,
                  min_size(span_length(node->text), BRIEF_STRING_BYTES));
        break;
    default:
        put_scalar(writer, node);
    }
}

static void write_brief(struct writer *writer, const struct argument *node, size_t depth);

/* `depth` counts the lists around the children, and is 0 for a call's own. */
static void write_brief_list(struct writer *writer, const struct argument *list, size_t depth)
{
    const struct argument *previous = NULL;
    size_t count = 0;

    write_opening(writer, list);
    argument_for_each (child, list) {
        if (depth == 0)
            writer->leaves = BRIEF_LEAVES;
        if (writer->leaves == 0 || (list->kind == ARGUMENT_ARRAY && count++ == BRIEF_ELEMENTS))
            break;
        write_comma(writer, previous, child);
        write_brief(writer, child, depth);
        previous = child;
    }
    write_closing(writer, list);
}

static void write_brief(struct writer *writer, const struct argument *node, size_t depth)
{
    const struct argument *child = argument_child(node);
    bool is_list = node->kind == ARGUMENT_STRUCT || node->kind == ARGUMENT_ARRAY;

    if (is_list && child && depth < BRIEF_DEPTH) {
        write_brief_list(writer, node, depth + 1);
        return;
    }
    if (node->kind == ARGUMENT_POINTER) {
        put(writer, "&");
    } else if (node->kind == ARGUMENT_UNION) {
        put(writer, "@");
        put_span(writer, node->name);
        put(writer, child ? " " : "");
    } else {
        put_brief_leaf(writer, node);
        child = NULL;
    }
    end_piece(writer, head_of(node, child), !child || node->kind != ARGUMENT_POINTER);
    if (child)
        write_brief(writer, child, depth);
    else
        writer->leaves--;
}
/* NOLINTEND(misc-no-recursion) */

bool form_write(struct form_text *out, enum form form, const struct arguments *arguments,
                struct error *err)
{
    struct writer writer = {out, arguments, .err = err};

    writer.failed = form == FORM_CANONICAL && !number_calls(&writer);
    for (size_t i = 0; i < arguments->call_count && !writer.failed; i++) {
        const struct call *call = &arguments->calls[i];

        put_span(&writer, call->name);
        end_word(&writer, call->name);
        if (form == FORM_CANONICAL) {
            write_canonical_list(&writer, call->arguments, SIZE_MAX);
            write_properties(&writer, call->properties);
        } else {
            write_brief_list(&writer, call->arguments, 0);
        }
        write_punctuation(&writer, "\n", call->text.end, call->text.end + 1);
    }
    free(writer.ordinals);
    return !writer.failed && buffer_check(&out->text, err);
}
