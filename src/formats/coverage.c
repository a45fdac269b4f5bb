#include "syzencoder/formats/coverage.h"

#include "syzencoder/syz/scanner.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* Linux allows a symbol 512 bytes, and has some 200,000 functions. */
enum { LONGEST_NAME = 1024, MOST_FUNCTIONS = 1 << 21, MOST_SUGGESTIONS = 5 };

/* A name without the blanks around it. */
struct name {
    const char *text;
    size_t size;
};

static struct name name_of(const char *text, size_t size)
{
    struct span span = trim_blanks(text, (struct span){0, size});

    return (struct name){text + span.start, span_length(span)};
}

static bool find_name(const struct function_table *table, struct name name, uint32_t *id)
{
    const json_t *found = json_object_getn(table->ids, name.text, name.size);

    if (found)
        *id = (uint32_t)json_integer_value(found);
    return found != NULL;
}

static bool check_name(struct name name, struct error *err)
{
    for (size_t i = 0; i < name.size; i++) {
        if (iscntrl((unsigned char)name.text[i]))
            return error_set(err, ERROR_INVALID, "a function's name has a control character");
    }
    return name.size <= LONGEST_NAME ||
           error_set(err, ERROR_INVALID, "a function's name has over %d bytes", LONGEST_NAME);
}

static bool add_name(struct function_table *table, struct name name, uint32_t *id,
                     struct error *err)
{
    if (find_name(table, name, id))
        return true;
    if (!check_name(name, err))
        return false;
    if (table->count == MOST_FUNCTIONS)
        return error_set(err, ERROR_TOO_LARGE, "there are over %d functions", MOST_FUNCTIONS);

    struct function *list =
        memory_grow(table->list, &table->capacity, table->count + 1, sizeof *list, err);
    if (!list)
        return false;
    table->list = list;
    if (!table->ids)
        table->ids = json_object();

    char *copy = memory_copy(name.text, name.size, err);
    *id = (uint32_t)table->count;
    if (!copy || json_object_set_new_nocheck(table->ids, copy, json_integer(*id)) != 0) {
        free(copy);
        return error_no_memory(err);
    }
    list[table->count++] = (struct function){.name = copy};
    return true;
}

bool function_table_find(const struct function_table *table, const char *name, uint32_t *id)
{
    return find_name(table, name_of(name, strlen(name)), id);
}

bool function_table_add(struct function_table *table, const char *name, uint32_t *id,
                        struct error *err)
{
    return add_name(table, name_of(name, strlen(name)), id, err);
}

void function_table_release(struct function_table *table)
{
    for (size_t id = 0; id < table->count; id++)
        free(table->list[id].name);
    free(table->list);
    json_decref(table->ids);
    *table = (struct function_table){0};
}

/* Levenshtein's, ignoring case. `known` is a name in the table. */
static size_t edit_distance(const char *wanted, const char *known)
{
    size_t row[LONGEST_NAME + 1], length = strlen(known);

    for (size_t k = 0; k <= length; k++)
        row[k] = k;
    for (; *wanted; wanted++) {
        size_t diagonal = row[0]++;

        for (size_t k = 0; k < length; k++) {
            bool differ = tolower((unsigned char)*wanted) != tolower((unsigned char)known[k]);
            size_t best = min_size(diagonal + differ, min_size(row[k], row[k + 1]) + 1);

            diagonal = row[k + 1];
            row[k + 1] = best;
        }
    }
    return row[length];
}

/*
 * SIZE_MAX unless `known` is a slip away from `wanted`, or one holds the other, as in
 * __x64_sys_bind and bind, or in foo and a report's foo+0x1f/0x80.
 */
static size_t nearness(const char *wanted, const char *known)
{
    size_t distance = edit_distance(wanted, known);
    bool nested = strcasestr(known, wanted) || strstr(wanted, known) == wanted;

    return nested || distance <= 1 + strlen(wanted) / 4 ? distance : SIZE_MAX;
}

struct suggestion {
    const char *name;
    size_t distance;
};

/* Fills `best`, nearest first, and returns their number. Its last place is scratch. */
static size_t suggest(const struct function_table *table, const char *name,
                      struct suggestion best[MOST_SUGGESTIONS + 1])
{
    size_t count = 0;

    for (const struct function *f = table->list; f != table->list + table->count; f++) {
        size_t distance = f->programs > 0 ? nearness(name, f->name) : SIZE_MAX, at = count;

        if (distance == SIZE_MAX)
            continue;
        for (; at > 0 && best[at - 1].distance > distance; at--)
            best[at] = best[at - 1];
        best[at] = (struct suggestion){f->name, distance};
        count += count < MOST_SUGGESTIONS;
    }
    return count;
}

bool function_table_require(const struct function_table *table, const char *name, struct error *err)
{
    struct suggestion best[MOST_SUGGESTIONS + 1];
    struct buffer advice = {0};
    uint32_t id;

    if (function_table_find(table, name, &id) && table->list[id].programs > 0)
        return true;

    size_t count =
        table->count > 0 && strlen(name) <= LONGEST_NAME ? suggest(table, name, best) : 0;
    for (size_t i = 0; i < count; i++)
        buffer_printf(&advice, "%s%s", i > 0 ? ", " : "near spellings: ", best[i].name);
    if (count == 0)
        buffer_puts(&advice, "'syzencoder targets' lists the functions that were reached");
    if (buffer_check(&advice, err))
        error_set(err, ERROR_INVALID, "none of the %zu programs reached \"%.200s\"; %s",
                  table->programs, name, advice.data);
    buffer_release(&advice);
    return false;
}

/* One record, as it is being read. */
struct reading {
    struct coverage *coverage;
    struct function_table *table;
    size_t record_mark;
    size_t call_mark; /* 0 outside "call_functions" */
};

/* Adds `id` unless the function's `last` mark shows that it is there. */
static bool add_once(struct function_ids *set, uint32_t id, size_t *last, size_t mark,
                     struct error *err)
{
    if (mark == 0 || *last == mark)
        return true;

    uint32_t *ids = memory_grow(set->ids, &set->capacity, set->count + 1, sizeof *ids, err);
    if (!ids)
        return false;
    *last = mark;
    set->ids = ids;
    set->ids[set->count++] = id;
    return true;
}

static bool note_function(struct reading *r, const json_t *value, struct error *err)
{
    if (!json_is_string(value))
        return error_set(err, ERROR_INVALID, "a function's name must be a string");

    struct name name = name_of(json_string_value(value), json_string_length(value));
    uint32_t id = 0;

    /* Code that the symbolizer cannot place has no name. */
    if (name.size == 0)
        return true;
    if (!add_name(r->table, name, &id, err))
        return false;

    struct function *function = &r->table->list[id];
    return add_once(&r->coverage->program, id, &function->last_record, r->record_mark, err) &&
           add_once(&r->coverage->by_call, id, &function->last_call, r->call_mark, err);
}

/* Go writes an empty list as null. */
static bool is_list(const json_t *value)
{
    return json_is_array(value) || json_is_null(value);
}

typedef bool element_reader(struct reading *r, const json_t *element, struct error *err);

static bool read_list(struct reading *r, const json_t *list, element_reader *read,
                      const char *expected, struct error *err)
{
    if (!is_list(list))
        return error_set(err, ERROR_INVALID, "expected a list of %s", expected);
    for (size_t i = 0, count = json_array_size(list); i < count; i++) {
        if (!read(r, json_array_get(list, i), err))
            return false;
    }
    return true;
}

/* Older managers list only covered blocks, and give no counts. */
static bool was_hit(const json_t *blocks)
{
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const json_t *hits = json_object_get(json_array_get(blocks, i), "hit_count");

        if (!hits || json_number_value(hits) > 0)
            return true;
    }
    return false;
}

static bool read_function(struct reading *r, const json_t *function, struct error *err)
{
    const json_t *name = json_object_get(function, "func_name");
    const json_t *blocks = json_object_get(function, "blocks");

    if (json_array_size(blocks) == 0 && json_object_get(function, "covered_blocks"))
        blocks = json_object_get(function, "covered_blocks");
    if (!name)
        return error_set(err, ERROR_INVALID, "a function has no \"func_name\"");
    if (blocks && !is_list(blocks))
        return error_set(err, ERROR_INVALID, "a function's blocks must be a list");
    return (blocks && !was_hit(blocks)) || note_function(r, name, err);
}

static bool read_file(struct reading *r, const json_t *file, struct error *err)
{
    return read_list(r, json_object_get(file, "functions"), read_function,
                     "\"functions\" in each file", err);
}

static bool read_call(struct reading *r, const json_t *names, struct error *err)
{
    struct coverage *coverage = r->coverage;
    size_t start = coverage->by_call.count;
    struct span *calls = memory_grow(coverage->calls, &coverage->call_capacity,
                                     coverage->call_count + 1, sizeof *calls, err);

    if (!calls)
        return false;
    coverage->calls = calls;
    r->call_mark = ++r->table->marks;
    if (!read_list(r, names, note_function, "names for each call", err))
        return false;
    r->call_mark = 0;
    calls[coverage->call_count++] = (struct span){start, coverage->by_call.count};
    return true;
}

static const struct coverage_form {
    const char *member;
    element_reader *read;
    const char *elements;
} forms[] = {
    {"coverage", read_file, "files"},
    {"functions", note_function, "names"},
    {"call_functions", read_call, "lists"},
};

bool coverage_is_in(const json_t *record)
{
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (json_object_get(record, forms[i].member))
            return true;
    }
    return false;
}

bool coverage_read(struct coverage *coverage, struct function_table *table, const json_t *record,
                   size_t call_count, struct error *err)
{
    struct reading r = {coverage, table, .record_mark = ++table->marks};
    const json_t *by_call = json_object_get(record, "call_functions");

    coverage->program.count = coverage->by_call.count = coverage->call_count = 0;
    if (!coverage_is_in(record))
        return error_set(err, ERROR_INVALID,
                         "expected a JSON line with \"coverage\", \"functions\" or "
                         "\"call_functions\", such as a manager's /coverprogs?jsonl=1 gives");
    for (const struct coverage_form *form = forms; form < forms + COUNT_OF(forms); form++) {
        const json_t *list = json_object_get(record, form->member);

        if (list && !read_list(&r, list, form->read, form->elements, err))
            return error_prefix(err, "\"%s\"", form->member);
    }
    if (json_is_array(by_call) && coverage->call_count != call_count)
        return error_set(err, ERROR_INVALID,
                         "\"call_functions\" has %zu lists, but the program has %zu calls",
                         coverage->call_count, call_count);
    for (size_t i = 0; i < coverage->program.count; i++)
        table->list[coverage->program.ids[i]].programs++;
    table->programs++;
    return true;
}

void coverage_release(struct coverage *coverage)
{
    free(coverage->program.ids);
    free(coverage->by_call.ids);
    free(coverage->calls);
    *coverage = (struct coverage){0};
}

struct function_set coverage_of_program(const struct coverage *coverage)
{
    return (struct function_set){coverage->program.ids, coverage->program.count};
}

struct function_set coverage_of_call(const struct coverage *coverage, size_t call)
{
    struct span part = coverage->calls[call];
    size_t count = span_length(part);

    return (struct function_set){count > 0 ? coverage->by_call.ids + part.start : NULL, count};
}

bool function_set_has(struct function_set set, uint32_t id)
{
    for (size_t i = 0; i < set.count; i++) {
        if (set.ids[i] == id)
            return true;
    }
    return false;
}
