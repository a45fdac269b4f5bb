#include "syzencoder/reach/targets.h"

#include <string.h>

size_t name_list_find(const struct name_list *list, const char *name)
{
    size_t index = 0;

    while (index < list->count && strcmp(list->names[index], name) != 0)
        index++;
    return index;
}

static bool name_list_add(struct name_list *list, const char *name, size_t most, struct error *err)
{
    if (!name[strspn(name, " ")])
        return error_set(err, ERROR_INVALID, "a name is empty");
    if (name_list_find(list, name) < list->count)
        return error_set(err, ERROR_INVALID, "%s comes twice", name);
    if (list->count == most)
        return error_set(err, ERROR_INVALID, "there may be at most %zu", most);
    list->names[list->count++] = name;
    return true;
}

bool name_list_split(struct name_list *list, char *text, size_t most, struct error *err)
{
    for (char *name; (name = strsep(&text, ","));) {
        for (char *end = name + strlen(name); end > name && end[-1] == ' ';)
            *--end = '\0';
        if (!name_list_add(list, name + strspn(name, " "), most, err))
            return false;
    }
    return true;
}

static struct function_name parse(const char *name)
{
    return function_name_parse(name, strlen(name));
}

bool targets_add(struct targets *targets, const char *name, struct error *err)
{
    struct span function = parse(name).function;
    uint32_t id;

    if (strlen(name) > FUNCTION_LONGEST_SYMBOL || strchr(name, '\n'))
        return error_set(err, ERROR_INVALID, "\"%.60s\" is no name of a function", name);
    if (!function_table_add(&targets->functions, name + function.start, span_length(function), &id,
                            err) ||
        !name_list_add(&targets->list, name, REACH_MOST_WAYPOINTS, err))
        return false;
    targets->ids[targets->list.count - 1] = id;
    return true;
}

bool targets_split(struct targets *targets, char *text, struct error *err)
{
    struct name_list list = {0};
    bool ok = name_list_split(&list, text, REACH_MOST_WAYPOINTS, err);

    for (size_t i = 0; ok && i < list.count; i++)
        ok = targets_add(targets, list.names[i], err);
    return ok;
}

/* Whether the waypoint names no file, or one that the place's path ends in. */
static bool names_place(const struct targets *targets, size_t waypoint, uint32_t place)
{
    const struct function_table *table = &targets->functions;
    const char *name = targets->list.names[waypoint],
               *path = function_table_place_name(table, place);
    struct span file = parse(name).file;

    return span_length(file) == 0 ||
           function_file_matches(path, function_table_place_file(table, place).end,
                                 name + file.start, span_length(file));
}

/* A record that has the function only in inlined headers may well have reached it in any file. */
static bool find_file(const struct targets *targets, size_t waypoint, bool *found,
                      struct error *err)
{
    const struct function_ids *places = &targets->coverage.places;
    const struct function *function = &targets->functions.list[targets->ids[waypoint]];
    bool is_elsewhere = false;

    if (function->places_in_record == 0)
        return error_set(err, ERROR_INVALID,
                         "its coverage does not say which file's %s it reached, as %s asks",
                         function->name, targets->list.names[waypoint]);
    for (size_t i = 0; i < places->count; i++) {
        const struct function_place *place = &targets->functions.places[places->ids[i]];

        if (place->function != targets->ids[waypoint])
            continue;
        if (names_place(targets, waypoint, places->ids[i]))
            return *found = true;
        is_elsewhere |= !place->is_inlined_header;
    }
    *found = !is_elsewhere && targets->programs[waypoint] > 0;
    return true;
}

bool targets_locate(struct targets *targets, const struct raw_coverage *raw, size_t call_count,
                    size_t *depth, uint8_t *call_depths, struct error *err)
{
    struct coverage *coverage = &targets->coverage;

    if (!coverage_count(coverage, &targets->functions, raw, call_count, err))
        return false;
    *depth = 0;
    memset(call_depths, 0, coverage->call_count);
    for (size_t waypoint = 0; waypoint < targets->list.count; waypoint++) {
        uint32_t id = targets->ids[waypoint];
        bool reached = function_set_has(coverage_of_program(coverage), id);

        if (reached && span_length(parse(targets->list.names[waypoint]).file) > 0 &&
            !find_file(targets, waypoint, &reached, err))
            return false;
        if (!reached)
            continue;
        targets->programs[waypoint]++;
        *depth = waypoint + 1;
        for (size_t call = 0; call < coverage->call_count; call++) {
            if (function_set_has(coverage_of_call(coverage, call), id))
                call_depths[call] = (uint8_t)*depth;
        }
    }
    return true;
}

/* Appends and counts the places of a waypoint's function: those that it names, or else all. */
static size_t list_places(const struct targets *targets, size_t waypoint, bool all,
                          struct buffer *out)
{
    const struct function_table *table = &targets->functions;
    size_t count = 0;

    for (uint32_t id = table->list[targets->ids[waypoint]].places; id != HASH_ABSENT;
         id = table->places[id].next) {
        if (!table->places[id].is_inlined_header && table->places[id].programs > 0 &&
            (all || names_place(targets, waypoint, id)))
            buffer_printf(out, "%s%s", count++ > 0 ? ", " : "",
                          function_table_place_name(table, id));
    }
    return count;
}

bool targets_check_distinct(const struct targets *targets, struct error *err)
{
    bool ok = true;

    for (size_t waypoint = 0; ok && waypoint < targets->list.count; waypoint++) {
        struct buffer places = {0};
        size_t count = list_places(targets, waypoint, false, &places);

        ok =
            buffer_check(&places, err) &&
            (count < 2 || error_set(err, ERROR_INVALID, "\"%s\" names %zu functions, so choose: %s",
                                    targets->list.names[waypoint], count, places.data));
        buffer_release(&places);
    }
    return ok;
}

bool targets_check_reached(const struct targets *targets, struct error *err)
{
    const struct function_table *table = &targets->functions;
    struct buffer near = {0};
    size_t waypoint = 0;

    while (waypoint < targets->list.count && targets->programs[waypoint] > 0)
        waypoint++;
    if (waypoint == targets->list.count)
        return true;
    if (table->programs == 0)
        return error_set(err, ERROR_INVALID,
                         "no program has \"coverage\", \"functions\" or \"call_functions\"");
    if (list_places(targets, waypoint, true, &near) == 0)
        function_table_suggest(table, table->list[targets->ids[waypoint]].name, &near);
    if (buffer_check(&near, err))
        error_set(
            err, ERROR_INVALID, "none of the %zu programs reached \"%.200s\"; %s%s",
            table->programs, targets->list.names[waypoint], near.data ? "near spellings: " : "",
            near.data ? near.data : "'syzencoder targets' lists the functions that were reached");
    buffer_release(&near);
    return false;
}

void targets_release(struct targets *targets)
{
    function_table_release(&targets->functions);
    coverage_release(&targets->coverage);
}
