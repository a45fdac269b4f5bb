#include "syzencoder/results/saved_set.h"

#include "syzencoder/base/memory.h"

#include <stdlib.h>

struct saved_member {
    uint64_t id, text, source;
    uint32_t unclaimed;
    bool source_exists;
};

static int compare_members(const void *left, const void *right)
{
    const struct saved_member *a = left, *b = right;

    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    if (a->text != b->text)
        return a->text < b->text ? -1 : 1;
    return (a->source > b->source) - (a->source < b->source);
}

static bool tally_add(struct saved_tally *tally, struct saved_member member, struct error *err)
{
    struct saved_member *members =
        memory_grow(tally->members, &tally->capacity, tally->count + 1, sizeof *members, err);

    if (!members)
        return false;
    tally->members = members;
    members[tally->count++] = member;
    return true;
}

static void tally_sort(struct saved_tally *tally)
{
    size_t last = 0;

    if (tally->count == 0)
        return;
    qsort(tally->members, tally->count, sizeof *tally->members, compare_members);
    for (size_t i = 1; i < tally->count; i++) {
        if (compare_members(&tally->members[last], &tally->members[i]) == 0)
            tally->members[last].unclaimed++;
        else
            tally->members[++last] = tally->members[i];
    }
    tally->count = last + 1;
}

/* The index of the first member that is not before `wanted`. */
static size_t tally_seek(const struct saved_tally *tally, const struct saved_member *wanted)
{
    size_t low = 0;

    for (size_t high = tally->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (compare_members(&tally->members[middle], wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* One that was claimed already is one that the inputs repeat, and is not found again. */
static struct saved_member *tally_find(const struct saved_tally *tally, struct saved_member wanted)
{
    size_t at = tally_seek(tally, &wanted);
    bool found = at < tally->count && compare_members(&tally->members[at], &wanted) == 0;

    return found && tally->members[at].unclaimed > 0 ? &tally->members[at] : NULL;
}

static struct saved_member member_of(struct saved_set *set, struct journal_key key,
                                     const json_t *origin)
{
    struct origin_file file = origin_file_of(&set->files, origin);

    return (struct saved_member){key.id, key.text, file.digest, 1, file.exists};
}

static struct saved_member name_of(struct saved_member program)
{
    program.text = 0;
    return program;
}

bool saved_set_add(struct saved_set *set, struct journal_key key, const json_t *origin,
                   struct error *err)
{
    struct saved_member program = member_of(set, key, origin);

    set->unclaimed++;
    return tally_add(&set->programs, program, err) && tally_add(&set->names, name_of(program), err);
}

void saved_set_sort(struct saved_set *set)
{
    tally_sort(&set->programs);
    tally_sort(&set->names);
}

static struct saved_member *find_moved(const struct saved_tally *programs,
                                       struct saved_member wanted)
{
    struct saved_member first = {.id = wanted.id, .text = wanted.text};

    for (size_t i = tally_seek(programs, &first); i < programs->count; i++) {
        struct saved_member *member = &programs->members[i];

        if (member->id != wanted.id || member->text != wanted.text)
            break;
        if (member->unclaimed > 0 && !(member->source_exists && wanted.source_exists))
            return member;
    }
    return NULL;
}

enum saved_match saved_set_claim(struct saved_set *set, struct journal_key key,
                                 const json_t *origin)
{
    if (set->unclaimed == 0)
        return SAVED_NOT;

    struct saved_member wanted = member_of(set, key, origin), sourceless = {.id = key.id};
    struct saved_member *found = tally_find(&set->programs, wanted);

    if (!found)
        found = find_moved(&set->programs, wanted);
    if (!found) {
        return tally_find(&set->names, name_of(wanted)) || tally_find(&set->names, sourceless)
                   ? SAVED_CHANGED
                   : SAVED_NOT;
    }

    struct saved_member name = name_of(*found);
    set->names.members[tally_seek(&set->names, &name)].unclaimed--;
    found->unclaimed--;
    set->unclaimed--;
    return SAVED_SAME;
}

void saved_set_release(struct saved_set *set)
{
    free(set->programs.members);
    free(set->names.members);
    *set = (struct saved_set){0};
}
