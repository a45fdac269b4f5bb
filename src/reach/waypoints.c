#include "syzencoder/reach/waypoints.h"

#include "syzencoder/base/utf8.h"
#include "syzencoder/reach/fit.h"

#include <math.h>
#include <string.h>

enum { LONGEST_NAME = 512 }; /* the kernel's KSYM_NAME_LEN */

bool waypoints_add(struct waypoints *waypoints, const char *name, struct error *err)
{
    if (!*name)
        return error_set(err, ERROR_INVALID, "a name is empty");
    if (strlen(name) > LONGEST_NAME || strchr(name, '\n'))
        return error_set(err, ERROR_INVALID, "\"%.60s\" is no name of a function", name);
    for (size_t i = 0; i < waypoints->count; i++) {
        if (strcmp(waypoints->names[i], name) == 0)
            return error_set(err, ERROR_INVALID, "%s comes twice", name);
    }
    if (waypoints->count == REACH_MOST_STEPS)
        return error_set(err, ERROR_INVALID, "there may be at most %d", REACH_MOST_STEPS);
    if (!function_table_add(&waypoints->functions, name, strlen(name),
                            &waypoints->ids[waypoints->count], err))
        return false;
    waypoints->names[waypoints->count++] = name;
    return true;
}

bool waypoints_split(struct waypoints *waypoints, char *list, struct error *err)
{
    for (char *name; (name = strsep(&list, ","));) {
        for (char *end = name + strlen(name); end > name && end[-1] == ' ';)
            *--end = '\0';
        if (!waypoints_add(waypoints, name + strspn(name, " "), err))
            return false;
    }
    return true;
}

static size_t deepest_reached(const struct waypoints *waypoints, struct function_set reached)
{
    size_t label = waypoints->count;

    while (label > 0 && !function_set_has(reached, waypoints->ids[label - 1]))
        label--;
    return label;
}

bool waypoints_label(struct waypoints *waypoints, const json_t *record, size_t call_count,
                     struct error *err)
{
    struct coverage *coverage = &waypoints->coverage;

    if (call_count > INPUT_MAX_CALLS)
        return error_set(err, ERROR_TOO_LARGE, "the program has over %d calls", INPUT_MAX_CALLS);
    if (!coverage_read(coverage, &waypoints->functions, record, call_count, err))
        return false;
    waypoints->label = deepest_reached(waypoints, coverage_of_program(coverage));
    waypoints->call_labels = coverage->call_count > 0 ? waypoints->room : NULL;
    for (size_t i = 0; i < coverage->call_count; i++)
        waypoints->room[i] = (uint8_t)deepest_reached(waypoints, coverage_of_call(coverage, i));
    return true;
}

void waypoints_release(struct waypoints *waypoints)
{
    function_table_release(&waypoints->functions);
    coverage_release(&waypoints->coverage);
}

static bool parse_trimmed(const char *name, size_t *label)
{
    struct span kept = utf8_trim(name);
    char trimmed[REACH_LABEL_SIZE] = "";

    if (span_length(kept) < sizeof trimmed)
        memcpy(trimmed, name + kept.start, span_length(kept));
    return reach_label_parse(trimmed, label);
}

bool waypoints_read_label(size_t *label, const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    double number = json_is_true(value) ? 1 : json_number_value(value);

    if (name && strlen(name) == json_string_length(value) && parse_trimmed(name, label))
        return true;
    if ((json_is_number(value) || json_is_boolean(value)) && number >= 0 &&
        number <= REACH_MOST_STEPS && number == floor(number)) {
        *label = (size_t)number;
        return true;
    }
    return error_set(err, ERROR_INVALID,
                     "a label must say how far the program came: Unreachable, Reachable, "
                     "Reach_Func1 to Reach_Func%d, 0 to %d, false or true",
                     REACH_MOST_STEPS, REACH_MOST_STEPS);
}

bool waypoints_read_call_labels(uint8_t *labels, const json_t *list, size_t calls, size_t label,
                                struct error *err)
{
    if (calls > INPUT_MAX_CALLS)
        return error_set(err, ERROR_TOO_LARGE, "the program has over %d calls", INPUT_MAX_CALLS);
    if (json_array_size(list) != calls)
        return error_set(err, ERROR_INVALID,
                         "\"call_labels\" must have a label for each of the %zu calls", calls);
    for (size_t i = 0, own = 0; i < calls; i++) {
        if (!waypoints_read_label(&own, json_array_get(list, i), err))
            return error_prefix(err, "call_labels[%zu]", i);
        if (own > label)
            return error_set(err, ERROR_INVALID, "call_labels[%zu] is deeper than \"label\"", i);
        labels[i] = (uint8_t)own;
    }
    return true;
}
