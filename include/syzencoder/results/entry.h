/* One program of a run, beside its result: whether it was just read, or saved long ago. */
#pragma once

#include "syzencoder/formats/reader.h"
#include "syzencoder/results/journal.h"
#include "syzencoder/results/line.h"

struct entry {
    struct origin origin;
    struct journal_key key; /* a digest that is not known is 0 */
    const char *store;      /* the saved vectors that it came from, or NULL */
    size_t token_count;
    bool truncated;
    bool marked; /* for whoever owns it */

    /* Only if they were wanted. */
    char *text;
    size_t text_size;
    uint64_t user_version;       /* of its corpus.db, or today's */
    struct function_ids reached; /* see coverage_list_points() */

    char strings[]; /* the origin's */
};

/* What to keep of a program, as each costs time or memory. */
struct entry_wants {
    bool digests, traits, text;
    struct hash_index *points; /* numbers its coverage; NULL if that is not wanted */
};

/* It lasts as long as the item. */
struct origin origin_of_item(const struct reader_item *item);

/* Copies the origin, which must have a source. */
struct entry *entry_new(const struct origin *origin, struct error *err);
void entry_free(struct entry *entry);

/* Fills in what is wanted and missing. Coverage adds to what the entry has. */
bool entry_fill(struct entry *entry, const struct reader_item *item, struct entry_wants wants,
                struct error *err);

/* Appends the calls of its text, each on a line. */
bool entry_write_calls(struct buffer *out, const struct entry *entry, struct error *err);

/* A zeroed struct is empty. */
struct entries {
    struct entry **list;
    size_t count, capacity;
};

/* Takes the entry, even if it fails. NULL is a failure that has set `err`. */
bool entries_take(struct entries *entries, struct entry *entry, struct error *err);

void entries_release(struct entries *entries);

/*
 * Saved vectors have no text or coverage, so this reads the sources of those that lack something
 * wanted. If some are no longer there it is ERROR_NOT_FOUND, and they alone are `marked`.
 */
bool entries_recall(const struct entries *entries, struct entry_wants wants,
                    const atomic_bool *stop, struct error *err);
