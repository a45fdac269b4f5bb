/* The programs that an output already holds, so that a run can go on without them. */
#pragma once

#include "syzencoder/results/journal.h"
#include "syzencoder/results/origin.h"

/* Sorted, with a count for each distinct member. */
struct saved_tally {
    struct saved_member *members;
    size_t count, capacity;
};

/* A zeroed struct is empty. */
struct saved_set {
    struct saved_tally programs; /* by id, text and source */
    struct saved_tally names;    /* by id and source */
    size_t unclaimed;
    struct origin_cache files;
};

enum saved_match {
    SAVED_NOT,
    SAVED_SAME,
    SAVED_CHANGED, /* this source's id was saved with another text */
};

bool saved_set_add(struct saved_set *set, struct journal_key key, const json_t *origin,
                   struct error *err);

/* Comes after the last addition and before the first claim. */
void saved_set_sort(struct saved_set *set);

/*
 * A program is SAVED_SAME as many times as it was added. Two files that have one program each get
 * its result. But a pipe, or a file that is gone, may well be the other source under another name.
 */
enum saved_match saved_set_claim(struct saved_set *set, struct journal_key key,
                                 const json_t *origin);

void saved_set_release(struct saved_set *set);
