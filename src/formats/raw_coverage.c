#include "syzencoder/formats/raw_coverage.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/formats/functions.h"

#include <math.h>
#include <stdlib.h>

/* A record may name every function of a kernel, but its line has no limit. */
#define MOST_MENTIONS (2 * MIB)
#define MOST_BYTES    (64 * MIB)

/* What a value is to the record. The members of an object follow it. */
enum role {
    RECORD,
    FILES,
    NAMES,
    CALLS,
    SOURCE,
    PATH,
    FUNCTIONS,
    FUNCTION,
    FUNCTION_NAME,
    BLOCKS,
    COVERED_BLOCKS,
    BLOCK,
    FROM_LINE,
    TO_LINE,
    FROM_COLUMN,
    TO_COLUMN,
    HIT_COUNT,
    CALL,
    NAME,
    IGNORED,
};

#define KEY(text) .key = (text), .key_size = sizeof(text) - 1

static const struct role_rule {
    enum json_token type;
    enum role element; /* of a list */
    const char *expected;
    const char *key;
    size_t key_size;
} rules[IGNORED + 1] = {
    [FILES] = {TOKEN_LIST, SOURCE, "a list of files", KEY("coverage")},
    [NAMES] = {TOKEN_LIST, NAME, "a list of names", KEY("functions")},
    [CALLS] = {TOKEN_LIST, CALL, "a list of lists", KEY("call_functions")},
    [SOURCE] = {TOKEN_OBJECT, .expected = "a list of \"functions\" in each file"},
    [PATH] = {TOKEN_STRING, .expected = "a string as \"file_path\"", KEY("file_path")},
    [FUNCTIONS] = {TOKEN_LIST, FUNCTION, "a list of \"functions\" in each file", KEY("functions")},
    [FUNCTION] = {TOKEN_OBJECT, .expected = "an object with a \"func_name\" for each function"},
    [FUNCTION_NAME] = {TOKEN_STRING, .expected = "a string as \"func_name\"", KEY("func_name")},
    [BLOCKS] = {TOKEN_LIST, BLOCK, "a list of blocks", KEY("blocks")},
    [COVERED_BLOCKS] = {TOKEN_LIST, BLOCK, "a list of blocks", KEY("covered_blocks")},
    [BLOCK] = {TOKEN_OBJECT, .expected = "an object for each block"},
    [FROM_LINE] = {TOKEN_NUMBER, .expected = "a number as \"from_line\"", KEY("from_line")},
    [TO_LINE] = {TOKEN_NUMBER, .expected = "a number as \"to_line\"", KEY("to_line")},
    [FROM_COLUMN] = {TOKEN_NUMBER, .expected = "a number as \"from_column\"", KEY("from_column")},
    [TO_COLUMN] = {TOKEN_NUMBER, .expected = "a number as \"to_column\"", KEY("to_column")},
    [HIT_COUNT] = {TOKEN_NUMBER, .expected = "a number from 0 up as \"hit_count\"",
                   KEY("hit_count")},
    [CALL] = {TOKEN_LIST, NAME, .expected = "a list of names for each call"},
    [NAME] = {TOKEN_STRING, .expected = "a string as a function's name"},
};

static void refuse(struct raw_coverage *raw, enum error_kind kind, const char *what)
{
    if (raw->fault.kind == ERROR_NONE)
        error_set(&raw->fault, kind, "\"%s\": expected %s", rules[raw->member].key, what);
}

static bool has_seen(const struct raw_coverage *raw, enum role role)
{
    return raw->seen >> role & 1;
}

static enum role role_of_key(enum role object, const char *key, size_t size)
{
    for (enum role role = object + 1; rules[role].key; role++) {
        if (rules[role].key_size == size && memcmp(rules[role].key, key, size) == 0)
            return role;
    }
    return IGNORED;
}

static struct span keep(struct raw_coverage *raw, struct buffer *out, const void *bytes,
                        size_t size)
{
    size_t start = out->size;

    if (start + size > MOST_BYTES || raw->count >= MOST_MENTIONS)
        refuse(raw, ERROR_TOO_LARGE,
               "at most two million names in 64 MiB, and eight million blocks");
    else
        buffer_append(out, bytes, size);
    buffer_check(out, &raw->fault);
    return (struct span){start, out->size};
}

static void add_mention(struct raw_coverage *raw, struct mention mention)
{
    struct mention *mentions =
        memory_grow(raw->mentions, &raw->capacity, raw->count + 1, sizeof *mentions, &raw->fault);

    if (mentions)
        (raw->mentions = mentions)[raw->count++] = mention;
}

/* NAN unless it is a number. Most of an export is short integers, for which strtod() is slow. */
static double number_of(const char *text, size_t size)
{
    size_t sign = size > 1 && *text == '-', at = sign;
    int whole = 0;

    for (; at < size && at < 9 && text[at] >= '0' && text[at] <= '9'; at++)
        whole = whole * 10 + text[at] - '0';
    if (at == size)
        return size == 0 ? NAN : sign ? -(double)whole : whole;

    char copy[32] = "", *end;
    double real = strtod(memcpy(copy, text, min_size(size, sizeof copy - 1)), &end);
    return end == copy + size ? real : NAN;
}

static void take_number(struct raw_coverage *raw, double number)
{
    if (raw->next != HIT_COUNT)
        raw->block.bounds[raw->next - FROM_LINE] = number;
    else if (number >= 0)
        raw->block.was_missed = number == 0;
    else
        refuse(raw, ERROR_INVALID, rules[HIT_COUNT].expected);
}

static void begin(struct raw_coverage *raw, enum role role, enum json_token token)
{
    if (role == SOURCE) {
        raw->file = (struct span){0};
        raw->first_in_file = raw->count;
    } else if (role == FUNCTION) {
        raw->function = (struct mention){.blocks = {raw->hits.size, raw->hits.size}};
    } else if (role == BLOCK) {
        raw->block = (struct raw_block){0};
    }
    if (token == TOKEN_OBJECT)
        raw->seen &= (1U << role) - 1; /* forgets the members of the last such object */
    raw->call_count += role == CALL;
    raw->has_calls |= role == CALLS && token == TOKEN_LIST;
    raw->has_list |= token == TOKEN_LIST;
    raw->open[raw->depth++] = role;
    raw->next = rules[role].element;
}

static void add_block(struct raw_coverage *raw)
{
    struct mention *function = &raw->function;
    double from = raw->block.bounds[0], to = raw->block.bounds[TO_LINE - FROM_LINE];

    if (from >= 1 && from <= UINT32_MAX)
        lines_widen(&function->first_line, &function->last_line, (uint32_t)from,
                    (uint32_t)(to > from && to <= UINT32_MAX ? to : from));
    /* Older managers list only the blocks that were hit, and give no counts. */
    if (!raw->block.was_missed) {
        uint64_t hit = hash_bytes(raw->block.bounds, sizeof raw->block.bounds);

        function->blocks.end = keep(raw, &raw->hits, &hit, sizeof hit).end;
    }
}

void raw_coverage_close(struct raw_coverage *raw)
{
    if (raw->fault.kind != ERROR_NONE || (raw->ignored_depth > 0 && raw->ignored_depth--))
        return;

    enum role role = raw->open[--raw->depth];
    if (role == BLOCK) {
        add_block(raw);
    } else if ((role == FUNCTION && !has_seen(raw, FUNCTION_NAME)) ||
               (role == SOURCE && !has_seen(raw, FUNCTIONS))) {
        refuse(raw, ERROR_INVALID, rules[role].expected);
    } else if (role == FUNCTION) {
        raw->function.was_missed = span_length(raw->function.blocks) == 0 &&
                                   (has_seen(raw, BLOCKS) || has_seen(raw, COVERED_BLOCKS));
        add_mention(raw, raw->function);
    }
    for (size_t i = raw->first_in_file; role == SOURCE && i < raw->count; i++)
        raw->mentions[i].file = raw->file;
    if (raw->depth > 0)
        raw->next = rules[raw->open[raw->depth - 1]].element;
}

void raw_coverage_value(struct raw_coverage *raw, enum json_token token, const char *text,
                        size_t size)
{
    enum role role = raw->next;

    if (raw->fault.kind != ERROR_NONE)
        return;
    raw->seen |= 1U << role;
    if (role == IGNORED) {
        raw->ignored_depth += token >= TOKEN_OBJECT;
    } else if (rules[role].type == TOKEN_NUMBER && token < TOKEN_OBJECT) {
        take_number(raw, number_of(text, size)); /* some writers put their numbers in quotes */
    } else if (token == TOKEN_NULL && rules[role].type == TOKEN_LIST) {
        begin(raw, role, token); /* Go writes an empty list as null */
        raw_coverage_close(raw);
    } else if (token != rules[role].type && !(token == TOKEN_NULL && role == PATH)) {
        refuse(raw, ERROR_INVALID, rules[role].expected);
    } else if (role == NAME) {
        add_mention(raw, (struct mention){keep(raw, &raw->text, text, size),
                                          .call = raw->member == CALLS ? raw->call_count : 0});
    } else if (token < TOKEN_OBJECT) {
        *(role == PATH ? &raw->file : &raw->function.name) = keep(raw, &raw->text, text, size);
    } else {
        begin(raw, role, token);
    }
}

void raw_coverage_key(struct raw_coverage *raw, const char *key, size_t size)
{
    if (raw->fault.kind == ERROR_NONE && raw->ignored_depth == 0)
        raw->next = role_of_key(raw->open[raw->depth - 1], key, size);
}

bool raw_coverage_start(struct raw_coverage *raw, const char *key, size_t size)
{
    enum role role = role_of_key(RECORD, key, size);

    if (role == IGNORED)
        return false;
    raw->member = raw->next = role;
    if (has_seen(raw, role))
        refuse(raw, ERROR_INVALID, "it only once");
    return true;
}

void raw_coverage_clear(struct raw_coverage *raw)
{
    *raw = (struct raw_coverage){{raw->text.data, .capacity = raw->text.capacity},
                                 {raw->hits.data, .capacity = raw->hits.capacity},
                                 raw->mentions,
                                 .capacity = raw->capacity};
}

/* Passes on the tokens of a tree, whose parser has bounded its depth. */
static void walk(struct raw_coverage *raw, json_t *value) /* NOLINT(misc-no-recursion) */
{
    const char *key;
    json_t *inner;
    size_t index;

    if (json_is_string(value)) {
        raw_coverage_value(raw, TOKEN_STRING, json_string_value(value), json_string_length(value));
    } else if (json_is_number(value) && rules[raw->next].type == TOKEN_NUMBER) {
        take_number(raw, json_number_value(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        raw_coverage_value(raw, json_is_array(value) ? TOKEN_LIST : TOKEN_OBJECT, "", 0);
        json_array_foreach (value, index, inner)
            walk(raw, inner);
        json_object_foreach (value, key, inner) {
            raw_coverage_key(raw, key, strlen(key));
            walk(raw, inner);
        }
        raw_coverage_close(raw);
    } else {
        raw_coverage_value(raw, json_is_null(value) ? TOKEN_NULL : TOKEN_BOOLEAN, "", 0);
    }
}

struct raw_coverage *raw_coverage_of_json(struct raw_coverage *raw, const json_t *record)
{
    for (const struct role_rule *rule = &rules[RECORD + 1]; rule->key; rule++) {
        json_t *value = json_object_get(record, rule->key);

        if (value && raw_coverage_start(raw, rule->key, rule->key_size))
            walk(raw, value);
    }
    return raw->seen ? raw : NULL;
}

bool raw_coverage_is_null(const struct raw_coverage *raw)
{
    return !raw || (!raw->has_list && raw->fault.kind == ERROR_NONE);
}

bool raw_coverage_is_export(const struct raw_coverage *raw)
{
    return raw && has_seen(raw, FILES);
}

void raw_coverage_release(struct raw_coverage *raw)
{
    buffer_release(&raw->text);
    buffer_release(&raw->hits);
    free(raw->mentions);
}
