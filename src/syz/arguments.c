#include "syzencoder/syz/arguments.h"

#include "syzencoder/syz/scanner.h"

#include "syzencoder/base/hash.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A node is many times the size of the shortest argument. */
#define MAX_NODES 1000000

#define LEFT_OUT_IMAGE "\"<<IMAGE>>\""

/* A function of the grammar returns false for text that does not parse, and when `failed`. */
struct parser {
    struct arguments *arguments;
    struct scanner line;
    size_t end;       /* of the last thing read, before the blanks after it */
    uint32_t outputs; /* in this call so far */
    bool failed;      /* `err` says why */
    struct error *err;
};

/* Words and numbers */

static inline void advance_to(struct parser *parser, size_t end)
{
    parser->line.at = parser->end = end;
    skip_blanks(&parser->line);
}

static inline bool take(struct parser *parser, char c)
{
    if (!next_is(&parser->line, c))
        return false;
    advance_to(parser, parser->line.at + 1);
    return true;
}

static bool take_name(struct parser *parser, struct span *name)
{
    *name = read_name(&parser->line);
    parser->end = name->end;
    return span_length(*name) > 0;
}

static bool span_is(const char *text, struct span span, const char *word)
{
    return span_length(span) == strlen(word) && memcmp(text + span.start, word, strlen(word)) == 0;
}

static bool take_keyword(struct parser *parser, const char *keyword)
{
    struct scanner ahead = parser->line;
    struct span name = read_name(&ahead);

    if (!span_is(ahead.source, name, keyword))
        return false;
    advance_to(parser, name.end);
    return true;
}

/* 16 if `c` is no digit. A table, as a branch between digits and letters cannot be predicted. */
static inline unsigned digit_value(char c)
{
    /* clang-format off */
    static const uint8_t plus_16[256] = {
        ['0'] = 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
        ['A'] = 26, 27, 28, 29, 30, 31,
        ['a'] = 26, 27, 28, 29, 30, 31};
    /* clang-format on */

    return plus_16[(unsigned char)c] ^ 16U;
}

/* strtoull() would take signs and, in some versions of the C library only, binary. */
static inline bool take_number(struct parser *parser, uint64_t *number)
{
    const char *text = parser->line.source;
    size_t at = parser->line.at, end = parser->line.end;
    bool is_zero = at < end && text[at] == '0';
    bool is_hex = is_zero && at + 1 < end && (text[at + 1] | ' ') == 'x';
    unsigned base = is_hex ? 16 : is_zero ? 8 : 10, digit;
    size_t first = at += is_hex ? 2 : 0;
    uint64_t value = 0;
    bool overflowed = false;

    for (; at < end && (digit = digit_value(text[at])) < base; at++)
        overflowed |= __builtin_mul_overflow(value, base, &value) ||
                      __builtin_add_overflow(value, digit, &value);
    *number = value;
    advance_to(parser, at);
    return at > first && !overflowed && !(at < end && is_name_character(text[at]));
}

/* Reads a number if `sign` announces one. */
static inline bool take_operand(struct parser *parser, char sign, uint64_t *number)
{
    return !take(parser, sign) || take_number(parser, number);
}

/* Data */

static uint8_t hex_byte(const char *digits)
{
    return (uint8_t)(digit_value(digits[0]) << 4 | digit_value(digits[1]));
}

/* Reads one byte of a string in single quotes, of which at least one character is left. */
static inline uint8_t read_string_byte(struct scanner *string)
{
    static const char controls[] = "abtnvfr"; /* in the order of their codes, from '\a' */
    char c = string->source[string->at++];

    if (c != '\\' || string->at == string->end)
        return (uint8_t)c;
    c = string->source[string->at++];

    const char *rest = string->source + string->at;
    if (c == 'x' && string->end - string->at >= 2 && digit_value(rest[0]) < 16 &&
        digit_value(rest[1]) < 16) {
        string->at += 2;
        return hex_byte(rest);
    }

    const char *control = memchr(controls, c, sizeof controls - 1);
    return (uint8_t)(control ? '\a' + (control - controls) : c);
}

static bool parse_string(struct parser *parser, struct argument *data)
{
    struct scanner rest = parser->line;
    size_t size = 0;

    for (rest.at++; rest.at < rest.end && !next_is(&rest, '\''); size++)
        read_string_byte(&rest);
    data->size = size;
    parser->line.at = rest.at;
    return take(parser, '\'');
}

static bool is_hexadecimal(const char *text, size_t size)
{
    unsigned char odd = 0;

#pragma omp simd reduction(| : odd)
    for (size_t i = 0; i < size; i++)
        odd |= ((uint8_t)(text[i] - '0') > 9) & ((uint8_t)((text[i] | ' ') - 'a') > 5);
    return !odd;
}

static bool parse_blob(struct parser *parser, struct argument *data)
{
    struct scanner *line = &parser->line;
    const char *first = line->source + line->at + 1;
    const char *quote = memchr(first, '"', line->end - line->at - 1);

    if (!quote)
        return false;

    size_t length = (size_t)(quote - first);
    struct span whole = {line->at, line->at + length + 2};
    advance_to(parser, whole.end);
    if (*first == '$' || span_is(line->source, whole, LEFT_OUT_IMAGE)) {
        data->kind = ARGUMENT_IMAGE;
        return true;
    }
    data->size = length / 2;
    return length % 2 == 0 && is_hexadecimal(first, length);
}

static bool parse_data(struct parser *parser, struct argument *data)
{
    data->kind = ARGUMENT_DATA;
    if (!(next_is(&parser->line, '"') ? parse_blob(parser, data) : parse_string(parser, data)))
        return false;
    data->name = (struct span){data->text.start, parser->end};
    return take_operand(parser, '/', &data->size);
}

size_t arguments_decode(const struct arguments *arguments, const struct argument *data,
                        uint8_t *out, size_t capacity)
{
    struct scanner rest = {arguments->text, data->name.start + 1, data->name.end - 1};
    bool hex = arguments->text[data->name.start] == '"';
    size_t size = data->size < capacity ? (size_t)data->size : capacity, done = 0;

    for (; done < size && rest.at < rest.end; rest.at += hex ? 2 : 0)
        out[done++] = hex ? hex_byte(rest.source + rest.at) : read_string_byte(&rest);
    memset(out + done, 0, size - done);
    return size;
}

/* Trees */

/* The node moves when the next one is added, so fill it in before reading its children. */
static inline struct argument *add_node(struct parser *parser, enum argument_kind kind)
{
    struct arguments *arguments = parser->arguments;
    struct argument *nodes = NULL;

    if (arguments->node_count == MAX_NODES)
        error_set(parser->err, ERROR_TOO_LARGE, "the program has more than %d arguments",
                  MAX_NODES);
    else
        nodes = memory_grow(arguments->nodes, &arguments->node_capacity, arguments->node_count + 1,
                            sizeof *nodes, parser->err);
    parser->failed = !nodes;
    if (!nodes)
        return NULL;
    arguments->nodes = nodes;

    struct argument *node = &nodes[arguments->node_count++];
    memset(node, 0, sizeof *node);
    node->kind = kind;
    node->text.start = parser->line.at;
    return node;
}

/* Once its children are read. */
static inline void finish_node(struct parser *parser, size_t index)
{
    struct argument *node = &parser->arguments->nodes[index];

    node->text.end = parser->end;
    node->extent = (uint32_t)(parser->arguments->node_count - index);
}

/* NOLINTBEGIN(misc-no-recursion): ARGUMENT_MAX_DEPTH bounds it */
static bool parse_argument(struct parser *parser, size_t depth);

static inline bool parse_list(struct parser *parser, char closing, size_t depth)
{
    while (!take(parser, closing)) {
        if (!parse_argument(parser, depth))
            return false;
        if (!take(parser, ','))
            return take(parser, closing);
    }
    return true;
}

static bool parse_pointer(struct parser *parser, struct argument *node, size_t depth)
{
    if (take(parser, '(')) {
        if (!take_number(parser, &node->pointer.address))
            return false;

        /* Older reproducers place data by an offset from a page. */
        uint64_t above = 0, below = 0;
        if (!take_operand(parser, '+', &above) || !take_operand(parser, '-', &below))
            return false;
        node->pointer.address += above - below;
        if (next_is(&parser->line, '/'))
            node->kind = ARGUMENT_REGION;
        if (!take_operand(parser, '/', &node->pointer.size) || !take(parser, ')'))
            return false;
    } else if (!take_keyword(parser, "AUTO")) {
        return false;
    }
    if (!take(parser, '='))
        return true;
    node->pointer.squashed = next_is(&parser->line, 'A') && take_keyword(parser, "ANY");
    return (!node->pointer.squashed || take(parser, '=')) && parse_argument(parser, depth);
}

/* Reads a node and its children, which are at `depth`. */
static bool parse_node(struct parser *parser, struct argument *node, size_t depth)
{
    char first = parser->line.source[parser->line.at];

    switch (first) {
    case '\'':
    case '"':
        return parse_data(parser, node);
    case 'r':
        node->kind = ARGUMENT_RESOURCE;
        return take_name(parser, &node->name) &&
               take_operand(parser, '/', &node->resource.divisor) &&
               take_operand(parser, '+', &node->resource.addend);
    case '&':
        node->kind = ARGUMENT_POINTER;
        return take(parser, first) && parse_pointer(parser, node, depth);
    case '{':
    case '[':
        node->kind = first == '{' ? ARGUMENT_STRUCT : ARGUMENT_ARRAY;
        return take(parser, first) && parse_list(parser, first == '{' ? '}' : ']', depth);
    case '@':
        node->kind = ARGUMENT_UNION;
        return take(parser, first) && take_name(parser, &node->name) &&
               (!take(parser, '=') || parse_argument(parser, depth));
    case '<':
        node->kind = ARGUMENT_OUTPUT;
        node->ordinal = ++parser->outputs;
        return take(parser, first) && take_name(parser, &node->name) && take(parser, '=') &&
               take(parser, '>') && parse_argument(parser, depth);
    case 'A':
        node->kind = ARGUMENT_AUTO;
        return take_keyword(parser, "AUTO");
    case 'n':
        node->kind = ARGUMENT_NIL;
        return take_keyword(parser, "nil");
    default:
        return take_number(parser, &node->number);
    }
}

static bool parse_argument(struct parser *parser, size_t depth)
{
    size_t index = parser->arguments->node_count;

    if (depth > ARGUMENT_MAX_DEPTH || parser->line.at == parser->line.end)
        return false;

    struct argument *node = add_node(parser, ARGUMENT_NUMBER);
    if (!node || !parse_node(parser, node, depth + 1))
        return false;
    finish_node(parser, index);
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* The line is known to have a call's shape: it ends with a parenthesis, and one follows the name.
 */
static bool parse_call(struct parser *parser, const struct program_line *line, struct call *call)
{
    struct arguments *arguments = parser->arguments;
    size_t index = arguments->node_count, end = line->body.end;

    *call = (struct call){.text = line->body, .name = line->name};
    parser->line = (struct scanner){arguments->text, line->body.start, end};
    parser->outputs = 0;
    if (line->body.start < line->name.start)
        call->result = read_name(&parser->line);
    advance_to(parser, line->name.end);

    size_t opening = parser->line.at;
    if (!add_node(parser, ARGUMENT_STRUCT))
        return false;
    if (take(parser, '(') && parse_list(parser, ')', 1)) {
        call->properties = (struct span){parser->line.at, end};
    } else {
        arguments->node_count = index + 1;
        parser->line.at = opening + 1;
        if (parser->failed || !add_node(parser, ARGUMENT_OPAQUE))
            return false;
        parser->end = end - 1;
        finish_node(parser, index + 1);
        parser->end = end;
    }
    finish_node(parser, index);
    return true;
}

/* Resources */

/* What made the resource of some name last. */
struct making {
    const struct call *call;
    const struct argument *output;
};

struct makings {
    struct strings names;
    struct making *list; /* by a name's number */
    size_t capacity;
};

static bool note_making(struct makings *made, const char *text, struct span name,
                        struct making making, struct error *err)
{
    struct making *list =
        memory_grow(made->list, &made->capacity, made->names.index.count + 1, sizeof *list, err);
    uint32_t number;

    if (!list)
        return false;
    made->list = list;
    if (!strings_add(&made->names, text + name.start, span_length(name), &number, err))
        return false;
    list[number] = making;
    return true;
}

/* A call uses its resources before it makes any. */
static bool tie_call(struct makings *made, const char *text, const struct call *call,
                     struct argument *nodes, struct error *err)
{
    const struct argument *end = nodes + nodes->extent, *output = NULL;
    bool ok = true;

    for (struct argument *node = nodes; node < end; node++) {
        if (node->kind == ARGUMENT_OUTPUT && !output)
            output = node;
        if (node->kind != ARGUMENT_RESOURCE)
            continue;

        uint32_t number =
            strings_find(&made->names, text + node->name.start, span_length(node->name));
        if (made->list && number != HASH_ABSENT) {
            node->resource.maker = made->list[number].call;
            node->resource.output = made->list[number].output;
        }
    }
    for (; ok && output && output < end; output++) {
        if (output->kind == ARGUMENT_OUTPUT)
            ok = note_making(made, text, output->name, (struct making){call, output}, err);
    }
    return ok && (span_length(call->result) == 0 ||
                  note_making(made, text, call->result, (struct making){call, NULL}, err));
}

bool arguments_parse(struct arguments *arguments, const struct program *program, struct error *err)
{
    struct parser parser = {.arguments = arguments, .err = err};

    arguments->text = program->text.data;
    arguments->calls = memory_new(program->call_count, sizeof *arguments->calls, err);
    /* A guess spares most of the copying as the nodes grow. */
    arguments->nodes =
        memory_grow(NULL, &arguments->node_capacity, min_size(program->text.size / 16, 1024),
                    sizeof *arguments->nodes, err);
    if (!arguments->calls || !arguments->nodes)
        return false;
    for (size_t i = 0; i < program->line_count; i++) {
        if (program_line_is_call(&program->lines[i]) &&
            !parse_call(&parser, &program->lines[i], &arguments->calls[arguments->call_count++]))
            return false;
    }

    /* Only now have the nodes stopped moving. */
    struct makings made = {0};
    struct argument *nodes = arguments->nodes;
    bool ok = true;
    for (size_t i = 0; ok && i < arguments->call_count; i++, nodes += nodes->extent) {
        arguments->calls[i].arguments = nodes;
        ok = tie_call(&made, arguments->text, &arguments->calls[i], nodes, err);
    }
    strings_release(&made.names);
    free(made.list);
    return ok;
}

void arguments_release(struct arguments *arguments)
{
    free(arguments->nodes);
    free(arguments->calls);
    *arguments = (struct arguments){0};
}
