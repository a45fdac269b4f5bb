/* The programs that an output already holds, so that a run can go on without them. */
#pragma once

#include "syzencoder/base/hash.h"
#include "syzencoder/results/journal.h"

/* A zeroed struct is empty. */
struct saved_set {
    size_t unclaimed;

    /* Private. */
    struct saved_member *members;
    struct hash_index ids;
    struct saved_chain *chains; /* [ids.count] */
    struct strings sources;
    struct stat *files; /* [sources.index.count]; zeroed unless it is a regular file */
    size_t member_capacity, chain_capacity, file_capacity;
};

enum saved_match {
    SAVED_NOT,
    SAVED_SAME,
    SAVED_CHANGED, /* this source's id was saved with another text */
};

/* All come before the first claim. `source` may be NULL. */
bool saved_set_add(struct saved_set *set, const struct journal_key *key, const char *source,
                   struct error *err);

/*
 * A program is SAVED_SAME as many times as it was added. Two files that have one program each get
 * its result. But a pipe, or a file that is gone, may well be the other source under another name.
 */
bool saved_set_claim(struct saved_set *set, const struct journal_key *key, const char *source,
                     enum saved_match *match, struct error *err);

/* Whether the file at `path` is the source of a program that was added or claimed. */
bool saved_set_has_source(const struct saved_set *set, const char *path);

void saved_set_release(struct saved_set *set);
