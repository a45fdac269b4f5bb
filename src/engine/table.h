/* An intrusive hash table keyed by digests. Its size is fixed, so using it never allocates. */
#pragma once

#include "syzencoder/base/digest.h"

struct table_entry {
    struct digest key;
    struct table_entry *next;
};

struct table {
    struct table_entry **buckets;
    size_t bucket_count;
};

bool table_init(struct table *table, size_t expected_entries, struct error *err);
void table_release(struct table *table);

struct table_entry *table_find(const struct table *table, const struct digest *key);

/* Takes the place of any entry with the same key. */
void table_put(struct table *table, struct table_entry *entry);

/* Does nothing if this very entry is not in the table. Returns whether it was. */
bool table_remove(struct table *table, struct table_entry *entry);
