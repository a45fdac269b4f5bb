/* Labels from coverage: how many of some kernel functions, in their order, a program came past. */
#pragma once

#include "syzencoder/formats/coverage.h"
#include "syzencoder/input/input.h"
#include "syzencoder/model/reach.h"

/* A zeroed struct has none. */
struct waypoints {
    const char *names[REACH_MOST_STEPS]; /* the target last; not copied */
    uint32_t ids[REACH_MOST_STEPS];
    size_t count;
    struct function_table functions; /* all that the records so far reached */
    struct coverage coverage;

    /* Of the last record. */
    size_t label;
    const uint8_t *call_labels; /* NULL unless it had each call's coverage */
    uint8_t room[INPUT_MAX_CALLS];
};

bool waypoints_add(struct waypoints *waypoints, const char *name, struct error *err);

/* Adds those in a list with commas between, which it cuts up in place. NULL adds none. */
bool waypoints_split(struct waypoints *waypoints, char *list, struct error *err);

/* Reads the coverage of a program with `call_count` calls, as coverage_read() does. */
bool waypoints_label(struct waypoints *waypoints, const json_t *record, size_t call_count,
                     struct error *err);

void waypoints_release(struct waypoints *waypoints);

/* Reads a "label" that says how far a program came: what reach_label_parse() takes, in any type. */
bool waypoints_read_label(size_t *label, const json_t *value, struct error *err);

/* Reads "call_labels": one for each of the `calls`, and none deeper than the program's `label`. */
bool waypoints_read_call_labels(uint8_t *labels, const json_t *list, size_t calls, size_t label,
                                struct error *err);
