/*
 * The functions that a classifier is about: waypoints in their order, with the target last. Each is
 * FUNCTION or FILE:FUNCTION, where FILE may be the end of a path.
 */
#pragma once

#include "syzencoder/formats/coverage.h"
#include "syzencoder/model/reach.h"

/* Distinct names, which are not copied. A zeroed struct is empty. */
struct name_list {
    const char *names[REACH_MOST_WAYPOINTS + 1];
    size_t count;
};

/* Splits --reach or --labels at its commas, in place, into at most `most` names. NULL has none. */
bool name_list_split(struct name_list *list, char *text, size_t most, struct error *err);

/* The name's index, or else the count. */
size_t name_list_find(const struct name_list *list, const char *name);

/* A zeroed struct has no waypoint. */
struct targets {
    struct name_list list;
    uint32_t ids[REACH_MOST_WAYPOINTS];
    size_t programs[REACH_MOST_WAYPOINTS]; /* that reached each */
    struct function_table functions;       /* all that the records so far reached */
    struct coverage coverage;
};

/* `name` is not copied. */
bool targets_add(struct targets *targets, const char *name, struct error *err);
bool targets_split(struct targets *targets, char *text, struct error *err);

/*
 * Counts a record, and finds the deepest waypoint that it reached, from 1. `call_depths` gets the
 * same for each of `coverage.call_count` calls.
 */
bool targets_locate(struct targets *targets, const struct raw_coverage *raw, size_t call_count,
                    size_t *depth, uint8_t *call_depths, struct error *err);

/* Fails, with their files, if the records so far have two functions that one waypoint names. */
bool targets_check_distinct(const struct targets *targets, struct error *err);

/* Fails, with near spellings, unless some record has reached each waypoint. */
bool targets_check_reached(const struct targets *targets, struct error *err);

void targets_release(struct targets *targets);
