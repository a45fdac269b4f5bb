/*
 * The one reader of a record's label. A reach label is a depth: 0 if the program reached no
 * waypoint, else the number of the deepest that it reached.
 *
 * Coverage decides if the record has it and waypoints were given. Otherwise "label" does, with any
 * "call_labels". A label that is null is absent, and so is null coverage beside a label.
 */
#pragma once

#include "syzencoder/input/input.h"
#include "syzencoder/reach/targets.h"

enum { LABEL_LONGEST = 200, LABEL_SIZE, DEPTH_NAME_SIZE = 16 };

/* A record's "label" as text without blanks around it, for a classifier of any kind. */
bool label_read_name(char name[LABEL_SIZE], const json_t *record, bool has_coverage,
                     struct error *err);

/* Unreachable, and then Reachable or Reach_Func1 and on. Returns `room`, or a constant. */
const char *depth_name(char room[DEPTH_NAME_SIZE], size_t depth, size_t waypoints);

/* Whether `name` is one of those, a number, false or true. Reachable and true mean `waypoints`. */
bool depth_parse(const char *name, size_t waypoints, size_t *depth);

/* Zero it, and set what is known beforehand. */
struct labeller {
    struct targets targets;
    struct name_list labels; /* the depths' own names, as from --labels or a classifier */
    bool only_these_labels;  /* or else the usual names and numbers do too */
    size_t waypoints;        /* the deepest label, if neither of those says; else 0 */

    /*
     * May be NULL. Called once, when a record needs to know the waypoints or their number and
     * nothing has said. It adds a stored classifier's `targets` or sets its `waypoints`, if it has
     * any.
     */
    bool (*recall)(void *context, struct labeller *labeller, struct error *err);
    void *context;

    /* Of the last record. */
    size_t depth;
    const uint8_t *call_depths; /* NULL unless it tells of each call */
    char spelling[LABEL_SIZE];  /* of its "label"; empty if coverage decided */

    /* Of all the records so far. */
    size_t deepest;
    bool saw_export; /* a manager's, whose programs are in no order */

    bool has_recalled, saw_reachable;
    uint8_t room[INPUT_MAX_CALLS];
};

/* For a reader's item, pass its `record` and `coverage`. */
bool labeller_read(struct labeller *labeller, const json_t *record,
                   const struct raw_coverage *coverage, size_t call_count, struct error *err);

/* The same for a tree that holds its coverage, as in a request. */
bool labeller_read_json(struct labeller *labeller, const json_t *record, size_t call_count,
                        struct error *err);

/* How many depths there are above 0: by what was known, or else by the deepest so far. */
size_t labeller_waypoints(const struct labeller *labeller);

void labeller_release(struct labeller *labeller);
