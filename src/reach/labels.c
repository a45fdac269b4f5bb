#include "syzencoder/reach/labels.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WAYPOINT_PREFIX "Reach_Func"

const char *depth_name(char room[DEPTH_NAME_SIZE], size_t depth, size_t waypoints)
{
    if (depth == 0 || waypoints == 1)
        return depth == 0 ? "Unreachable" : "Reachable";
    snprintf(room, DEPTH_NAME_SIZE, WAYPOINT_PREFIX "%u", (uint8_t)depth);
    return room;
}

static bool means_deepest(const char *name)
{
    return strcmp(name, "Reachable") == 0 || strcmp(name, "true") == 0;
}

bool depth_parse(const char *name, size_t waypoints, size_t *depth)
{
    bool is_waypoint = strncmp(name, WAYPOINT_PREFIX, strlen(WAYPOINT_PREFIX)) == 0;
    const char *digits = is_waypoint ? name + strlen(WAYPOINT_PREFIX) : name;
    char *end;

    *depth = means_deepest(name) ? waypoints : 0;
    if (means_deepest(name) || strcmp(name, "Unreachable") == 0 || strcmp(name, "false") == 0)
        return true;
    *depth = strtoul(digits, &end, 10);
    return *digits >= (is_waypoint ? '1' : '0') && *digits <= '9' && !*end &&
           *depth <= REACH_MOST_WAYPOINTS;
}

static const json_t *member_of(const json_t *record, const char *name)
{
    const json_t *value = json_object_get(record, name);

    return json_is_null(value) ? NULL : value;
}

static bool spell(char name[LABEL_SIZE], const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    double number = json_number_value(value);

    /* Spreadsheets and data frames write 1 as 1.0. */
    if (json_is_number(value) && number == trunc(number) && fabs(number) < 0x1p53)
        return snprintf(name, LABEL_SIZE, "%lld", (long long)number) > 0;
    if (json_is_boolean(value))
        text = json_is_true(value) ? "true" : "false";
    else if (!text || strlen(text) != json_string_length(value))
        text = "";

    struct span kept = utf8_trim(text);
    if (span_length(kept) == 0 || span_length(kept) > LABEL_LONGEST)
        return error_set(err, ERROR_INVALID,
                         "\"label\" must be a whole number, or a name of 1 to %d bytes",
                         LABEL_LONGEST);
    return snprintf(name, LABEL_SIZE, "%.*s", (int)span_length(kept), text + kept.start) > 0;
}

bool label_read_name(char name[LABEL_SIZE], const json_t *record, bool has_coverage,
                     struct error *err)
{
    const json_t *value = member_of(record, "label");

    if (value)
        return spell(name, value, err);
    if (has_coverage)
        return error_set(err, ERROR_INVALID,
                         "it has coverage and no \"label\", so name a function with --reach, or in "
                         "a request's \"reach\"");
    return error_set(err, ERROR_INVALID,
                     "it has neither a \"label\" nor coverage: expected a JSON line with a "
                     "\"label\", or a CSV row with one");
}

/* 0 if nothing has said. */
static size_t known_waypoints(const struct labeller *l)
{
    if (l->targets.list.count > 0)
        return l->targets.list.count;
    return l->labels.count > 0 ? l->labels.count - 1 : l->waypoints;
}

size_t labeller_waypoints(const struct labeller *l)
{
    return known_waypoints(l) > 0 ? known_waypoints(l) : max_size(l->deepest, 1);
}

static bool recall_once(struct labeller *l, struct error *err)
{
    if (!l->recall || l->has_recalled || l->targets.list.count > 0)
        return true;
    l->has_recalled = true;
    return l->recall(l->context, l, err);
}

static bool find_depth(struct labeller *l, const char *name, size_t *depth, struct error *err)
{
    if ((*depth = name_list_find(&l->labels, name)) < l->labels.count)
        return true;
    if (means_deepest(name) && !recall_once(l, err))
        return false;

    size_t waypoints = known_waypoints(l);
    bool is_depth = depth_parse(name, max_size(waypoints, 1), depth);
    if (l->labels.count > 0 && (l->only_these_labels || !is_depth || *depth > waypoints))
        return error_set(err, ERROR_INVALID, "%s has no label \"%s\"",
                         l->only_these_labels ? "--labels" : "the classifier", name);
    if (!is_depth)
        return error_set(err, ERROR_INVALID,
                         "the label \"%s\" does not say how far a program came, as Unreachable, "
                         "Reachable, Reach_Func1 to Reach_Func%d, 0 to %d, false and true do; "
                         "finetune can put others in order with --labels, or use --kind pooled",
                         name, REACH_MOST_WAYPOINTS, REACH_MOST_WAYPOINTS);
    if (waypoints > 0 && *depth > waypoints)
        return error_set(err, ERROR_INVALID,
                         "the label \"%s\" is deeper than the target, which is waypoint %zu", name,
                         waypoints);
    l->saw_reachable |= means_deepest(name);
    if (waypoints == 0 && l->saw_reachable && max_size(l->deepest, *depth) > 1)
        return error_set(err, ERROR_INVALID,
                         "Reachable and true mean the deepest label, but nothing says which that "
                         "is: name the waypoints, or give every label as a depth");
    return true;
}

static bool read_call_labels(struct labeller *l, const json_t *list, size_t calls,
                             struct error *err)
{
    char name[LABEL_SIZE];

    if (json_array_size(list) != calls)
        return error_set(err, ERROR_INVALID,
                         "\"call_labels\" must have a label for each of the %zu calls", calls);
    for (size_t i = 0, depth = 0; i < calls; i++) {
        if (!spell(name, json_array_get(list, i), err) || !find_depth(l, name, &depth, err))
            return error_prefix(err, "call_labels[%zu]", i);
        if (depth > l->depth)
            return error_set(err, ERROR_INVALID, "call_labels[%zu] is deeper than \"label\"", i);
        l->room[i] = (uint8_t)depth;
    }
    l->call_depths = l->room;
    return true;
}

bool labeller_read(struct labeller *l, const json_t *record, const struct raw_coverage *coverage,
                   size_t call_count, struct error *err)
{
    const json_t *label = member_of(record, "label"), *calls = member_of(record, "call_labels");

    if (label && raw_coverage_is_null(coverage))
        coverage = NULL;
    l->call_depths = NULL;
    l->spelling[0] = '\0';
    l->saw_export |= raw_coverage_is_export(coverage);
    if (call_count > INPUT_MAX_CALLS)
        return error_set(err, ERROR_TOO_LARGE, "the program has over %d calls", INPUT_MAX_CALLS);
    if (coverage && !label && !recall_once(l, err))
        return false;
    if (coverage && l->targets.list.count > 0 && !(label && l->has_recalled)) {
        if (!targets_locate(&l->targets, coverage, call_count, &l->depth, l->room, err))
            return false;
        l->call_depths = l->targets.coverage.call_count > 0 ? l->room : NULL;
    } else if (!label_read_name(l->spelling, record, coverage != NULL, err) ||
               !find_depth(l, l->spelling, &l->depth, err) ||
               (calls && !read_call_labels(l, calls, call_count, err))) {
        return false;
    }
    l->deepest = max_size(l->deepest, l->depth);
    return true;
}

bool labeller_read_json(struct labeller *l, const json_t *record, size_t call_count,
                        struct error *err)
{
    struct raw_coverage raw = {0};
    bool ok = labeller_read(l, record, raw_coverage_of_json(&raw, record), call_count, err);

    raw_coverage_release(&raw);
    return ok;
}

void labeller_release(struct labeller *l)
{
    targets_release(&l->targets);
}
