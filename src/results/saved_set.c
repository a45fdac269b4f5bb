#include "syzencoder/results/saved_set.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>
#include <string.h>

struct saved_member {
    uint64_t text;
    uint32_t source; /* HASH_ABSENT if its line has none */
    uint32_t next;
};

/* The unclaimed members with one id, in the order that they were saved. */
struct saved_chain {
    uint32_t first, last;
};

static bool number_source(struct saved_set *set, const char *path, uint32_t *number,
                          struct error *err)
{
    size_t known = set->sources.index.count;
    struct stat *files =
        memory_grow(set->files, &set->file_capacity, known + 1, sizeof *files, err);

    if (!files)
        return false;
    set->files = files;
    if (!strings_add(&set->sources, path, strlen(path), number, err))
        return false;
    if (*number == known && (stat(path, &files[known]) != 0 || !S_ISREG(files[known].st_mode)))
        files[known] = (struct stat){0};
    return true;
}

bool saved_set_add(struct saved_set *set, const struct journal_key *key, const char *source,
                   struct error *err)
{
    uint32_t added = (uint32_t)set->unclaimed, id, file = HASH_ABSENT;
    struct saved_member *members =
        memory_grow(set->members, &set->member_capacity, added + 1, sizeof *members, err);
    struct saved_chain *chains =
        memory_grow(set->chains, &set->chain_capacity, set->ids.count + 1, sizeof *chains, err);

    set->members = members ? members : set->members;
    set->chains = chains ? chains : set->chains;
    if (!members || !chains || !hash_index_reserve(&set->ids, 1, err) ||
        (source && !number_source(set, source, &file, err)))
        return false;
    members[set->unclaimed++] = (struct saved_member){key->text, file, HASH_ABSENT};
    if (hash_index_add(&set->ids, key->id, &id))
        chains[id].first = added;
    else
        members[chains[id].last].next = added;
    chains[id].last = added;
    return true;
}

static bool exists(const struct saved_set *set, uint32_t source)
{
    return source != HASH_ABSENT && set->files[source].st_mode != 0;
}

bool saved_set_claim(struct saved_set *set, const struct journal_key *key, const char *source,
                     enum saved_match *match, struct error *err)
{
    uint32_t id = hash_index_find(&set->ids, key->id), file, *found = NULL;

    *match = SAVED_NOT;
    if (id == HASH_ABSENT)
        return true;
    if (!number_source(set, source, &file, err))
        return false;
    for (uint32_t *link = &set->chains[id].first; *link != HASH_ABSENT;
         link = &set->members[*link].next) {
        const struct saved_member *member = &set->members[*link];
        bool both_exist = exists(set, file) && exists(set, member->source);
        bool same_file = both_exist ? file_is_same(&set->files[file], &set->files[member->source])
                                    : member->source == file || member->source == HASH_ABSENT;

        if (member->text == key->text && (same_file || (!both_exist && !found)))
            found = link;
        if (same_file && found == link)
            break;
        if (same_file)
            *match = SAVED_CHANGED;
    }
    if (found) {
        *found = set->members[*found].next;
        *match = SAVED_SAME;
        set->unclaimed--;
    }
    return true;
}

bool saved_set_has_source(const struct saved_set *set, const char *path)
{
    struct stat status;
    size_t left = stat(path, &status) == 0 ? set->sources.index.count : 0;

    while (left > 0 && !file_is_same(&set->files[left - 1], &status))
        left--;
    return left > 0;
}

void saved_set_release(struct saved_set *set)
{
    hash_index_release(&set->ids);
    strings_release(&set->sources);
    free(set->members);
    free(set->chains);
    free(set->files);
    *set = (struct saved_set){0};
}
