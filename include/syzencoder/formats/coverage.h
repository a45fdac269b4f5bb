/* The functions that one program reached, as ids in a table of all. */
#pragma once

#include "syzencoder/formats/functions.h"
#include "syzencoder/formats/raw_coverage.h"

/* Distinct ids, in no order. */
struct function_set {
    const uint32_t *ids;
    size_t count;
};

struct function_ids {
    uint32_t *ids;
    size_t count, capacity;
};

/* One program's, as ids in a table. A zeroed struct is empty, and may count record after record. */
struct coverage {
    struct function_ids program;
    struct function_ids places;  /* of those functions whose files are given */
    struct function_ids by_call; /* the calls' sets, end to end */
    struct span *calls;          /* each one's part of that */
    size_t call_count;           /* 0 unless the record has "call_functions" */
    size_t call_capacity;
};

/*
 * Fills `coverage` for a program with `call_count` calls, and counts it in `table`. NULL and bad
 * coverage are ERROR_INVALID. A function that is listed with no hit enters the table too. A failure
 * counts nothing, but may leave names in the table that no program reached.
 */
bool coverage_count(struct coverage *coverage, struct function_table *table,
                    const struct raw_coverage *raw, size_t call_count, struct error *err);

/*
 * Adds to `ids` all that the record reached: each function, by its name as written and its file,
 * and each block that was hit. `points` numbers those. An id may come twice.
 */
bool coverage_list_points(struct function_ids *ids, struct hash_index *points,
                          const struct raw_coverage *raw, struct error *err);

void coverage_release(struct coverage *coverage);

/* These last until the next count. */
struct function_set coverage_of_program(const struct coverage *coverage);
struct function_set coverage_of_call(const struct coverage *coverage, size_t call);

bool function_set_has(struct function_set set, uint32_t id);
