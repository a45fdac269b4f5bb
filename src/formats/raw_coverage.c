#include "raw_coverage.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A record may name every function of a kernel, but its line has no limit. */
#define MOST_MENTIONS (2 * MIB)
#define MOST_TEXT     (64 * MIB)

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
} rules[] = {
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
    [FROM_LINE] = {.expected = "a number as \"from_line\"", KEY("from_line")},
    [TO_LINE] = {.expected = "a number as \"to_line\"", KEY("to_line")},
    [FROM_COLUMN] = {.expected = "a number as \"from_column\"", KEY("from_column")},
    [TO_COLUMN] = {.expected = "a number as \"to_column\"", KEY("to_column")},
    [HIT_COUNT] = {.expected = "a number from 0 up as \"hit_count\"", KEY("hit_count")},
    [CALL] = {TOKEN_LIST, NAME, .expected = "a list of names for each call"},
    [NAME] = {TOKEN_STRING, .expected = "a string as a function's name"},
};

static void refuse(struct raw_coverage *raw, enum error_kind kind, const char *what)
{
    if (raw->fault.kind == ERROR_NONE)
        error_set(&raw->fault, kind, "\"%s\": expected %s", rules[raw->member].key, what);
}

static enum role role_of_key(enum role object, const char *key, size_t size)
{
    for (enum role role = object + 1; rules[role].key; role++) {
        if (rules[role].key_size == size && memcmp(rules[role].key, key, size) == 0)
            return role;
    }
    return IGNORED;
}

static struct span keep_text(struct raw_coverage *raw, const char *text, size_t size)
{
    size_t start = raw->text.size;

    if (start + size > MOST_TEXT || raw->count >= MOST_MENTIONS)
        refuse(raw, ERROR_TOO_LARGE, "at most two million names, in 64 MiB");
    else
        buffer_append(&raw->text, text, size);
    buffer_check(&raw->text, &raw->fault);
    return (struct span){start, raw->text.size};
}

static void add_mention(struct raw_coverage *raw, struct mention mention)
{
    struct mention *mentions =
        memory_grow(raw->mentions, &raw->capacity, raw->count + 1, sizeof *mentions, &raw->fault);

    if (mentions)
        (raw->mentions = mentions)[raw->count++] = mention;
}

/* 0 unless it is a few digits. */
static size_t plain_number(const char *text, size_t size)
{
    size_t number = 0;

    for (size_t i = 0; i < size; i++) {
        if (text[i] < '0' || text[i] > '9' || size > 9)
            return 0;
        number = number * 10 + (size_t)(text[i] - '0');
    }
    return number;
}

/* Some writers put their numbers in quotes. */
static void read_hit_count(struct raw_coverage *raw, const char *text, size_t size)
{
    char copy[32] = "", *end;

    raw->block.was_missed = size == 1 && *text == '0';
    if (raw->block.was_missed || plain_number(text, size) > 0)
        return;
    memcpy(copy, text, min_size(size, sizeof copy - 1));

    double hits = strtod(copy, &end);
    if (size == 0 || (size_t)(end - copy) != size || !(hits >= 0))
        refuse(raw, ERROR_INVALID, rules[HIT_COUNT].expected);
    raw->block.was_missed = hits == 0;
}

static void begin(struct raw_coverage *raw, enum role role, enum json_token token)
{
    if (role == BLOCK) {
        raw->block = (struct raw_block){0};
    } else if (role == BLOCKS || role == COVERED_BLOCKS) {
        raw->function.has_blocks = true;
    } else if (role == FUNCTION) {
        raw->function = (struct raw_function){.mention.blocks = {raw->hits.size, raw->hits.size}};
    } else if (role == SOURCE) {
        raw->file = (struct span){0};
        raw->first_in_file = raw->count;
        raw->lists_functions = false;
    } else if (role == FUNCTIONS) {
        raw->lists_functions = true;
    } else if (role == CALLS) {
        raw->has_calls = token == TOKEN_LIST;
    } else if (role == CALL) {
        raw->call_count++;
    }
    raw->has_list |= token == TOKEN_LIST;
    raw->open[raw->depth++] = role;
    raw->next = rules[role].element;
}

/* Older managers list only the blocks that were hit, and give no counts. */
static void end_block(struct raw_coverage *raw, struct raw_block block)
{
    struct raw_function *function = &raw->function;
    uint64_t hit = (uint64_t)block.from_line << 42 ^ block.to_line << 20 ^ block.from_column << 10 ^
                   block.to_column;
    struct span lines = {block.from_line, max_size(block.from_line, block.to_line) + 1};

    function->was_hit |= !block.was_missed;
    if (!block.was_missed && block.from_line > 0)
        function->mention.lines = lines_join(function->mention.lines, lines);
    if (raw->hits.size >= MOST_TEXT)
        refuse(raw, ERROR_TOO_LARGE, "at most eight million blocks");
    else if (!block.was_missed)
        buffer_append(&raw->hits, &hit, sizeof hit);
    buffer_check(&raw->hits, &raw->fault);
    function->mention.blocks.end = raw->hits.size;
}

void raw_coverage_close(struct raw_coverage *raw)
{
    if (raw->fault.kind != ERROR_NONE || (raw->ignored_depth > 0 && raw->ignored_depth--))
        return;

    enum role role = raw->open[--raw->depth];
    if (role == BLOCK)
        end_block(raw, raw->block);
    else if (role == FUNCTION && !raw->function.has_name)
        refuse(raw, ERROR_INVALID, rules[FUNCTION].expected);
    else if (role == FUNCTION && (raw->function.was_hit || !raw->function.has_blocks))
        add_mention(raw, raw->function.mention);
    else if (role == SOURCE && !raw->lists_functions)
        refuse(raw, ERROR_INVALID, rules[SOURCE].expected);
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
    if (role == IGNORED) {
        raw->ignored_depth += token >= TOKEN_OBJECT;
    } else if (role >= FROM_LINE && role <= TO_COLUMN && token < TOKEN_OBJECT) {
        struct raw_block *b = &raw->block;
        size_t *const fields[] = {&b->from_line, &b->to_line, &b->from_column, &b->to_column};

        *fields[role - FROM_LINE] = plain_number(text, size);
    } else if (role == HIT_COUNT) {
        read_hit_count(raw, text, size);
    } else if (token == TOKEN_NULL && rules[role].type == TOKEN_LIST) {
        begin(raw, role, token); /* Go writes an empty list as null */
        raw_coverage_close(raw);
    } else if (token != rules[role].type && !(token == TOKEN_NULL && role == PATH)) {
        refuse(raw, ERROR_INVALID, rules[role].expected);
    } else if (role == NAME) {
        add_mention(raw, (struct mention){keep_text(raw, text, size),
                                          .call = raw->member == CALLS ? raw->call_count : 0});
    } else if (role == PATH) {
        raw->file = keep_text(raw, text, size);
    } else if (role == FUNCTION_NAME) {
        raw->function.mention.name = keep_text(raw, text, size);
        raw->function.has_name = true;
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
    if (raw->members & 1U << role)
        refuse(raw, ERROR_INVALID, "it only once");
    raw->members |= 1U << role;
    return true;
}

void raw_coverage_clear(struct raw_coverage *raw)
{
    if (raw->text.failed)
        buffer_release(&raw->text);
    if (raw->hits.failed)
        buffer_release(&raw->hits);
    buffer_truncate(&raw->text, 0);
    buffer_truncate(&raw->hits, 0);
    *raw = (struct raw_coverage){raw->text, raw->hits, raw->mentions, .capacity = raw->capacity};
}

/* Passes on the tokens of a tree, whose parser has bounded its depth. */
static void walk(struct raw_coverage *raw, json_t *value) /* NOLINT(misc-no-recursion) */
{
    char number[32];
    const char *key;
    json_t *inner;
    size_t index;

    if (json_is_string(value)) {
        raw_coverage_value(raw, TOKEN_STRING, json_string_value(value), json_string_length(value));
    } else if (json_is_number(value)) {
        /* Printing is slow, and nothing reads the lines of a request's coverage. */
        int size = raw->next == HIT_COUNT
                       ? snprintf(number, sizeof number, "%g", json_number_value(value))
                       : 0;

        raw_coverage_value(raw, TOKEN_NUMBER, number, (size_t)size);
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

void raw_coverage_add_json(struct raw_coverage *raw, const json_t *record)
{
    for (const struct role_rule *rule = &rules[RECORD + 1]; rule->key; rule++) {
        json_t *value = json_object_get(record, rule->key);

        if (value && raw_coverage_start(raw, rule->key, rule->key_size))
            walk(raw, value);
    }
}

bool raw_coverage_of_json(struct raw_coverage **raw, const json_t *record, struct error *err)
{
    struct raw_coverage found = {0};

    raw_coverage_add_json(&found, record);
    *raw = found.members ? memory_copy(&found, sizeof found, err) : NULL;
    if (!*raw)
        raw_coverage_release(&found);
    return *raw || !found.members;
}

bool raw_coverage_is_null(const struct raw_coverage *raw)
{
    return !raw || (!raw->has_list && raw->fault.kind == ERROR_NONE);
}

bool raw_coverage_is_export(const struct raw_coverage *raw)
{
    return raw && raw->members & 1U << FILES;
}

void raw_coverage_release(struct raw_coverage *raw)
{
    buffer_release(&raw->text);
    buffer_release(&raw->hits);
    free(raw->mentions);
}

void raw_coverage_free(struct raw_coverage *raw)
{
    if (raw)
        raw_coverage_release(raw);
    free(raw);
}
