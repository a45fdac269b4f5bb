/* What a search keeps of a program, beside its vector. */
#pragma once

#include "syzencoder/base/json.h"
#include "syzencoder/results/journal.h"

#include <stdatomic.h>

struct entry {
    struct journal_key key; /* a digest that is not known is 0 */
    uint64_t identity;      /* see origin_identity(); 0 unless it was asked for */
    const char *store;      /* the saved vectors that it came from, or NULL */
    char *calls;            /* as a corpus.db would hold them; NULL if they are not at hand */
    bool marked;            /* for whoever owns it */

    /* A JSON object: the origin, "token_count" and "truncated". Few are ever parsed. */
    size_t summary_size;
    char summary[];
};

struct entry *entry_new(struct journal_key key, const char *summary, size_t size,
                        struct error *err);
void entry_free(struct entry *entry);

/* The summary as a new object. If it has no source, the store is its source. */
json_t *entry_describe(const struct entry *entry, struct error *err);

bool entry_is_truncated(const struct entry *entry);

bool entry_keep_calls(struct entry *entry, const char *text, size_t size, struct error *err);

/* A zeroed struct is empty. */
struct entries {
    struct entry **list;
    size_t count, capacity;
};

/* Takes the entry, even if it fails. */
bool entries_take(struct entries *entries, struct entry *entry, struct error *err);

void entries_release(struct entries *entries);

/*
 * Saved vectors have no text, so this reads their sources again, for the entries that lack their
 * calls. If some are no longer there it is ERROR_NOT_FOUND, and the others have theirs.
 */
bool entries_recall(const struct entries *entries, const atomic_bool *stop, struct error *err);
