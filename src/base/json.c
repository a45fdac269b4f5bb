#include "syzencoder/base/json.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

enum { RECENT_BLOCKS = 4 };

/*
 * jansson's parser does not survive a failed allocation: it drops a byte of a string, reads past a
 * buffer or aborts. So it never sees one. We jump out instead, and free all that it was given.
 */
static _Thread_local struct parse {
    jmp_buf *escape; /* NULL outside a parse */
    void **blocks;
    size_t count;
    size_t capacity;
    void *returned; /* a chain through the blocks that it has freed and `blocks` still has */
} parse;

static void *allocate(size_t size)
{
    struct error ignored;

    if (!parse.escape)
        return malloc(size);

    void **blocks =
        memory_grow(parse.blocks, &parse.capacity, parse.count + 1, sizeof *blocks, &ignored);
    if (!blocks)
        longjmp(*parse.escape, 1);
    parse.blocks = blocks;
    blocks[parse.count] = malloc(max_size(size, sizeof parse.returned));
    if (!blocks[parse.count])
        longjmp(*parse.escape, 1);
    return blocks[parse.count++];
}

static void release(void *block)
{
    /* Nearly all that a parse frees is a key, which is among its last few blocks. */
    for (size_t i = parse.count; i > 0 && parse.count - i < RECENT_BLOCKS; i--) {
        if (parse.blocks[i - 1] == block) {
            parse.blocks[i - 1] = parse.blocks[--parse.count];
            free(block);
            return;
        }
    }
    if (parse.escape) {
        *(void **)block = parse.returned;
        parse.returned = block;
    } else {
        free(block);
    }
}

__attribute__((constructor)) static void install_allocator(void)
{
    json_set_alloc_funcs(allocate, release);
}

static void end_parse(bool abandoned)
{
    while (abandoned && parse.count > 0)
        free(parse.blocks[--parse.count]);
    while (!abandoned && parse.returned) {
        void *block = parse.returned;

        parse.returned = *(void **)block;
        free(block);
    }
    free(parse.blocks);
    parse = (struct parse){0};
}

static json_t *load(const char *text, size_t size, size_t flags, struct error *err)
{
    jmp_buf escape;
    json_error_t failure;

    if (setjmp(escape)) {
        end_parse(true);
        error_no_memory(err);
        return NULL;
    }
    parse.escape = &escape;

    json_t *root = json_loadb(text, size, flags, &failure);
    end_parse(false);
    /* The text may be one line of a file, whose number only the caller knows. */
    if (!root && failure.line <= 1) {
        error_set(err, ERROR_INVALID, "invalid JSON at column %d: %s", failure.column,
                  failure.text);
    } else if (!root) {
        error_set(err, ERROR_INVALID, "invalid JSON at line %d, column %d: %s", failure.line,
                  failure.column, failure.text);
    }
    return root;
}

/* The string that opens at `at` closes at the first quote after an even run of backslashes. */
static size_t string_end(const char *text, size_t at, size_t size)
{
    for (const char *quote; (quote = memchr(text + at + 1, '"', size - at - 1));) {
        size_t backslashes = 0;

        at = (size_t)(quote - text);
        while (text[at - 1 - backslashes] == '\\')
            backslashes++;
        if (backslashes % 2 == 0)
            return at;
    }
    return size;
}

/*
 * jansson reads a string at about 30 cycles a byte, and a request is nearly all programs. So long
 * strings of ASCII are lifted out and decoded here, and jansson parses what is left.
 */
enum { LONG_STRING = 128 };

struct lifted {
    size_t ordinal;          /* among the text's strings, keys included */
    const char *start, *end; /* between its quotes */
};

struct lifting {
    struct buffer rest;    /* the text, with those strings empty */
    struct buffer decoded; /* the value of one of them */
    struct buffer list;    /* of struct lifted */
    size_t scanned;        /* strings, by scan() */
    size_t strings, done;  /* put_back() has passed so many strings, and so many of the list */
};

static bool is_ascii_without_controls(const char *text, size_t size)
{
    unsigned char odd = 0;

#pragma omp simd reduction(| : odd)
    for (size_t i = 0; i < size; i++)
        odd |= (signed char)text[i] < ' ';
    return !odd;
}

/* What an escape stands for if that is ASCII, or else 0. Go writes the & of a pointer as \u0026. */
static char unescape(const char *escape)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = strchr(letters, escape[1]);

    if (letter)
        return meanings[letter - letters];
    if (strncmp(escape, "\\u00", 4) != 0 || escape[4] < '0' || escape[4] > '7' ||
        !isxdigit((unsigned char)escape[5]))
        return 0;
    return (char)((escape[4] - '0') << 4 |
                  (escape[5] > '9' ? (escape[5] | ' ') - 'a' + 10 : escape[5] - '0'));
}

static bool can_decode(const char *text, const char *end)
{
    for (const char *at = text; (at = memchr(at, '\\', (size_t)(end - at))); at += 2) {
        if (!unescape(at))
            return false;
    }
    return is_ascii_without_controls(text, (size_t)(end - text));
}

static bool decode(struct buffer *out, const char *text, const char *end)
{
    buffer_truncate(out, 0);
    for (const char *escape; (escape = memchr(text, '\\', (size_t)(end - text)));) {
        buffer_append(out, text, (size_t)(escape - text));
        buffer_append(out, &(char){unescape(escape)}, 1);
        text = escape + (escape[1] == 'u' ? 6 : 2);
    }
    buffer_append(out, text, (size_t)(end - text));
    return !out->failed;
}

/* Of the string that ends before `at`: something follows it, and not a key's colon. */
static bool is_value(const char *text, size_t at, size_t size)
{
    while (at < size && isspace((unsigned char)text[at]))
        at++;
    return at < size && text[at] != ':';
}

/* Lists the string that opens at `at`, if it is to be lifted. Returns where it closes. */
static size_t note_string(struct lifting *lifting, const char *text, size_t at, size_t size)
{
    size_t end = string_end(text, at, size);
    struct lifted lifted = {lifting->scanned++, text + at + 1, text + end};

    if (end - at > LONG_STRING && is_value(text, end + 1, size) &&
        can_decode(lifted.start, lifted.end))
        buffer_append(&lifting->list, &lifted, sizeof lifted);
    return end;
}

/* Checks the limits, and lists the strings to lift. Every value but the outermost follows an
 * opening bracket or a comma. */
static bool scan(struct lifting *lifting, const char *text, size_t size,
                 const struct json_limits *limits, struct error *err)
{
    size_t depth = 0;
    size_t values = 1;

    for (size_t i = 0; i < size; i++) {
        char c = text[i];

        if (c == '"')
            i = note_string(lifting, text, i, size);
        values += c == '[' || c == '{' || c == ',';
        depth += c == '[' || c == '{';
        depth -= depth > 0 && (c == ']' || c == '}');
        if (depth > limits->depth) {
            return error_set(err, ERROR_TOO_LARGE, "the JSON is nested more than %zu deep",
                             limits->depth);
        }
    }
    return values <= limits->values ||
           error_set(err, ERROR_TOO_LARGE, "the JSON has more than %zu values", limits->values);
}

static void cut_out_strings(struct lifting *lifting, const char *text, const char *end)
{
    const struct lifted *list = (struct lifted *)lifting->list.data;

    for (size_t i = 0; i < lifting->list.size / sizeof *list; text = list[i++].end)
        buffer_append(&lifting->rest, text, (size_t)(list[i].start - text));
    buffer_append(&lifting->rest, text, (size_t)(end - text));
}

/* jansson keeps the text's order. NOLINTNEXTLINE(misc-no-recursion): the limits bound it */
static bool put_back(struct lifting *lifting, json_t *value)
{
    const struct lifted *next = (struct lifted *)lifting->list.data + lifting->done;
    const char *key;
    json_t *child;
    size_t index;
    bool ok = true;

    if (lifting->done * sizeof *next == lifting->list.size)
        return true;
    if (json_is_string(value) && lifting->strings++ == next->ordinal) {
        lifting->done++;
        return decode(&lifting->decoded, next->start, next->end) &&
               json_string_setn_nocheck(value, lifting->decoded.data, lifting->decoded.size) == 0;
    }
    json_array_foreach (value, index, child)
        ok = ok && put_back(lifting, child);
    json_object_foreach (value, key, child) {
        lifting->strings++;
        ok = ok && put_back(lifting, child);
    }
    return ok;
}

static json_t *load_lifted(struct lifting *lifting, const char *text, size_t size, size_t flags,
                           struct error *err)
{
    cut_out_strings(lifting, text, text + size);
    if (!buffer_check(&lifting->rest, err))
        return NULL;

    json_t *root = load(lifting->rest.data, lifting->rest.size, flags, err);
    /* Bad JSON is parsed again as it came, so that the error's column is right. */
    if (!root)
        return err->kind == ERROR_INVALID ? load(text, size, flags, err) : NULL;
    if (put_back(lifting, root))
        return root;
    json_decref(root);
    error_no_memory(err);
    return NULL;
}

json_t *json_parse(const char *text, size_t size, const struct json_limits *limits, size_t flags,
                   struct error *err)
{
    size_t mark = utf8_mark_size(text, size);
    struct lifting lifting = {0};
    json_t *root = NULL;

    flags |= JSON_REJECT_DUPLICATES;
    if (scan(&lifting, text, size, limits, err) && buffer_check(&lifting.list, err))
        root = lifting.list.size > 0 ? load_lifted(&lifting, text + mark, size - mark, flags, err)
                                     : load(text + mark, size - mark, flags, err);
    buffer_release(&lifting.rest);
    buffer_release(&lifting.decoded);
    buffer_release(&lifting.list);
    return root;
}
