#include "table.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

bool table_init(struct table *table, size_t expected_entries, struct error *err)
{
    table->bucket_count = expected_entries + 1;
    table->buckets = memory_new(table->bucket_count, sizeof(struct table_entry *), err);
    return table->buckets != NULL;
}

void table_release(struct table *table)
{
    free(table->buckets);
}

/* The link that points to the entry with this key, or else the end of its chain. */
static struct table_entry **link_to(const struct table *table, const struct digest *key)
{
    size_t hash;

    memcpy(&hash, key->bytes, sizeof hash);

    struct table_entry **link = &table->buckets[hash % table->bucket_count];
    while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0)
        link = &(*link)->next;
    return link;
}

struct table_entry *table_find(const struct table *table, const struct digest *key)
{
    return *link_to(table, key);
}

void table_put(struct table *table, struct table_entry *entry)
{
    struct table_entry **link = link_to(table, &entry->key);

    entry->next = *link ? (*link)->next : NULL;
    *link = entry;
}

bool table_remove(struct table *table, struct table_entry *entry)
{
    struct table_entry **link = link_to(table, &entry->key);

    if (*link != entry)
        return false;
    *link = entry->next;
    return true;
}
