#include "syzencoder/formats/coverage.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

/* Adds `id` unless its `last` mark shows that it is there. */
static bool add_once(struct function_ids *set, uint32_t id, size_t *last, size_t mark,
                     struct error *err)
{
    if (*last == mark)
        return true;

    uint32_t *ids = memory_grow(set->ids, &set->capacity, set->count + 1, sizeof *ids, err);
    if (!ids)
        return false;
    *last = mark;
    set->ids = ids;
    set->ids[set->count++] = id;
    return true;
}

/* One record, as it is being counted. */
struct counting {
    struct coverage *coverage;
    struct function_table *table;
    const struct raw_coverage *raw;
    size_t record_mark; /* its calls have those after it */
};

static bool add_place(struct counting *c, uint32_t function, struct span file,
                      const struct mention *mention, struct error *err)
{
    uint32_t id;

    if (!function_table_add_place(c->table, function, c->raw->text.data + file.start,
                                  span_length(file), &id, err))
        return false;

    struct function_place *place = &c->table->places[id];
    if (mention->first_line > 0)
        lines_widen(&place->first_line, &place->last_line, mention->first_line, mention->last_line);
    if (mention->was_missed)
        return true;
    c->table->list[function].places_in_record += place->last_record != c->record_mark;
    return add_once(&c->coverage->places, id, &place->last_record, c->record_mark, err);
}

static bool add_mention(struct counting *c, const struct mention *mention, struct error *err)
{
    size_t start = mention->name.start;
    const char *text = c->raw->text.data + start;
    struct function_name name = function_name_parse(text, span_length(mention->name));
    struct span file = span_length(mention->file) > 0
                           ? mention->file
                           : (struct span){start + name.file.start, start + name.file.end};
    uint32_t id;

    /* Code that the symbolizer cannot place has no name. */
    if (span_length(name.function) == 0)
        return true;
    if (!function_table_add(c->table, text + name.function.start, span_length(name.function), &id,
                            err))
        return false;
    if (mention->was_missed)
        return span_length(file) == 0 || add_place(c, id, file, mention, err);

    struct function *function = &c->table->list[id];
    if (function->last_record != c->record_mark)
        function->places_in_record = 0;
    return add_once(&c->coverage->program, id, &function->last_record, c->record_mark, err) &&
           (mention->call == 0 || add_once(&c->coverage->by_call, id, &function->last_call,
                                           c->record_mark + mention->call, err)) &&
           (span_length(file) == 0 || add_place(c, id, file, mention, err));
}

static bool add_record(struct counting *c, struct error *err)
{
    const struct raw_coverage *raw = c->raw;
    struct coverage *coverage = c->coverage;
    struct span *calls = memory_grow(coverage->calls, &coverage->call_capacity, raw->call_count + 1,
                                     sizeof *calls, err);

    if (!calls)
        return false;
    coverage->calls = memset(calls, 0, raw->call_count * sizeof *calls);
    coverage->call_count = raw->call_count;
    c->table->marks += raw->call_count;
    for (size_t i = 0; i < raw->count; i++) {
        size_t call = raw->mentions[i].call;

        if (call > 0 && span_length(calls[call - 1]) == 0)
            calls[call - 1].start = coverage->by_call.count;
        if (!add_mention(c, &raw->mentions[i], err))
            return false;
        if (call > 0)
            calls[call - 1].end = coverage->by_call.count;
    }
    return true;
}

static void count_program(const struct coverage *coverage, struct function_table *table)
{
    for (size_t i = 0; i < coverage->program.count; i++)
        table->list[coverage->program.ids[i]].programs++;
    for (size_t i = 0; i < coverage->places.count; i++) {
        uint32_t id = coverage->places.ids[i];
        struct function_place *place = &table->places[id];

        place->programs++;
        if (table->list[place->function].places_in_record > 1)
            place->is_inlined_header = strstr(function_table_place_name(table, id), ".h:") != NULL;
    }
    table->programs++;
}

bool coverage_count(struct coverage *coverage, struct function_table *table,
                    const struct raw_coverage *raw, size_t call_count, struct error *err)
{
    coverage->program.count = coverage->places.count = 0;
    coverage->by_call.count = coverage->call_count = 0;
    if (!raw)
        return error_set(err, ERROR_INVALID,
                         "expected a JSON line with \"coverage\", \"functions\" or "
                         "\"call_functions\", such as a manager's /coverprogs?jsonl=1 gives");
    if (raw->fault.kind != ERROR_NONE) {
        *err = raw->fault;
        return false;
    }
    if (raw->has_calls && raw->call_count != call_count)
        return error_set(err, ERROR_INVALID,
                         "\"call_functions\" has %zu lists, but the program has %zu calls",
                         raw->call_count, call_count);
    if (!add_record(&(struct counting){coverage, table, raw, ++table->marks}, err))
        return false;
    count_program(coverage, table);
    return true;
}

bool coverage_list_points(struct function_ids *ids, struct hash_index *points,
                          const struct raw_coverage *raw, struct error *err)
{
    size_t more = raw->count + raw->hits.size / sizeof(uint64_t) + 1;
    uint32_t *list = memory_grow(ids->ids, &ids->capacity, ids->count + more, sizeof *list, err);

    if (!list)
        return false;
    ids->ids = list;
    if (raw->fault.kind != ERROR_NONE)
        *err = raw->fault;
    if (raw->fault.kind != ERROR_NONE || !hash_index_reserve(points, more, err))
        return false;
    for (size_t i = 0; i < raw->count; i++) {
        const struct mention *m = &raw->mentions[i];

        if (m->was_missed)
            continue;

        uint64_t function = hash_bytes(raw->text.data + m->name.start, span_length(m->name)) +
                            3 * hash_bytes(raw->text.data + m->file.start, span_length(m->file));

        hash_index_add(points, function, &list[ids->count++]);
        for (size_t at = m->blocks.start; at < m->blocks.end; at += sizeof(uint64_t))
            hash_index_add(points, function + hash_bytes(raw->hits.data + at, sizeof(uint64_t)),
                           &list[ids->count++]);
    }
    return true;
}

void coverage_release(struct coverage *coverage)
{
    free(coverage->program.ids);
    free(coverage->places.ids);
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
