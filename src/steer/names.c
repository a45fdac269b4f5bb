/*
 * What names say about a function that nothing has reached. Its neighbours are the reached
 * functions of its file, above all rare ones that lie close and are named alike. And a call is
 * often named after the function that serves it, as setsockopt$inet_sctp_SCTP_MAXSEG is after
 * sctp_setsockopt_maxseg. The constants were chosen within the first 70% of a real campaign.
 */
#include "internal.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_WORDS = 12, LONGEST_WORD = 32 };

/* Where no file is known to be shared, a neighbour's name must be at least this alike. */
static const float least_likeness = 0.3F;

/* For a function that only the head knows, and for lines that are not known. */
static const float usual_programs = 5, usual_distance = 500;

struct words {
    uint32_t ids[MOST_WORDS]; /* distinct; HASH_ABSENT for one that no name has */
    size_t count;
    float weight; /* of all */
};

/* Some names. A word weighs more the fewer of them have it. */
struct vocabulary {
    struct hash_index index;
    float *weights;      /* [words] */
    struct words *names; /* those that were left out have no word */
    size_t name_count;
};

struct names {
    const struct function_table *table;
    struct vocabulary functions, calls;
};

static float weight_of(const struct vocabulary *v, uint32_t word)
{
    return word == HASH_ABSENT ? logf((float)v->name_count + 2) : v->weights[word];
}

/* With `adds`, the index must have room. */
static struct words split(struct hash_index *index, const char *name, bool adds)
{
    struct words words = {0};

    while (*name && words.count < MOST_WORDS) {
        char word[LONGEST_WORD];
        size_t size = 0, at = 0;
        uint32_t id;

        for (; isalnum((unsigned char)*name) && size < sizeof word; name++)
            word[size++] = (char)tolower((unsigned char)*name);
        if (size == 0) {
            name++;
            continue;
        }
        if (adds)
            hash_index_add(index, hash_bytes(word, size), &id);
        else
            id = hash_index_find(index, hash_bytes(word, size));
        while (at < words.count && (words.ids[at] != id || id == HASH_ABSENT))
            at++;
        if (at == words.count)
            words.ids[words.count++] = id;
    }
    return words;
}

static void weigh(struct words *words, const struct vocabulary *v)
{
    for (size_t i = 0; i < words->count; i++)
        words->weight += weight_of(v, words->ids[i]);
}

static struct words words_of(const struct vocabulary *v, const char *name)
{
    struct words words = split((struct hash_index *)&v->index, name, false);

    weigh(&words, v);
    return words;
}

/* `wanted`, which may be NULL, has a flag for each of the strings. */
static bool vocabulary_init(struct vocabulary *v, const struct strings *strings, const bool *wanted,
                            struct error *err)
{
    size_t count = strings->index.count;

    if (!(v->names = memory_new(count, sizeof *v->names, err)))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        if (wanted && !wanted[i])
            continue;
        if (!hash_index_reserve(&v->index, MOST_WORDS, err))
            return false;
        v->names[i] = split(&v->index, strings_get(strings, i, NULL), true);
        v->name_count++;
    }
    if (!(v->weights = memory_new(v->index.count, sizeof *v->weights, err)))
        return false;
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < v->names[i].count; k++)
            v->weights[v->names[i].ids[k]]++;
    }
    for (size_t i = 0; i < v->index.count; i++)
        v->weights[i] = logf((float)(v->name_count + 2) / (v->weights[i] + 1));
    for (size_t i = 0; i < count; i++)
        weigh(&v->names[i], v);
    return true;
}

/* The words that two names share. `b` is one of the vocabulary's. */
static struct words shared(const struct vocabulary *v, const struct words *a, const struct words *b)
{
    struct words both = {0};

    for (size_t i = 0; i < a->count; i++) {
        for (size_t k = 0; k < b->count; k++) {
            if (a->ids[i] == b->ids[k])
                both.ids[both.count++] = a->ids[i];
        }
    }
    weigh(&both, v);
    return both;
}

static bool add_functions(struct names *names, struct function_table *table,
                          const struct coverage_head *head, struct error *err)
{
    bool *wanted = memory_new(table->count + head->count, sizeof *wanted, err);
    bool ok = wanted != NULL;

    for (size_t i = 0; ok && i < table->count; i++)
        wanted[i] = table->list[i].programs > 0;
    for (size_t i = 0; ok && i < head->count; i++) {
        struct span name = function_name_parse(head->names[i], strlen(head->names[i])).function;
        uint32_t id;

        ok = function_table_add(table, head->names[i] + name.start, span_length(name), &id, err);
        if (ok)
            wanted[id] = true;
    }
    ok = ok && vocabulary_init(&names->functions, &table->names, wanted, err);
    free(wanted);
    return ok;
}

struct names *names_new(struct pool *pool, const struct coverage_head *head, struct error *err)
{
    struct names *names = memory_new(1, sizeof *names, err);

    if (!names)
        return NULL;
    names->table = &pool->functions;
    if (add_functions(names, &pool->functions, head, err) &&
        vocabulary_init(&names->calls, &pool->call_names, NULL, err))
        return names;
    names_free(names);
    return NULL;
}

static void vocabulary_release(struct vocabulary *v)
{
    hash_index_release(&v->index);
    free(v->weights);
    free(v->names);
}

void names_free(struct names *names)
{
    if (!names)
        return;
    vocabulary_release(&names->functions);
    vocabulary_release(&names->calls);
    free(names);
}

/* Keeps the heaviest, in falling order. */
static void offer_neighbour(struct aim *aim, struct neighbour_function offered)
{
    size_t at = aim->neighbour_count;

    if (at < AIM_MOST_NEIGHBOURS)
        aim->neighbour_count++;
    else if (offered.weight <= aim->neighbours[--at].weight)
        return;
    for (; at > 0 && aim->neighbours[at - 1].weight < offered.weight; at--)
        aim->neighbours[at] = aim->neighbours[at - 1];
    aim->neighbours[at] = offered;
}

/* Jaccard's index, with weights. */
static float likeness_to(const struct names *names, const struct words *own, uint32_t function)
{
    const struct words *other = &names->functions.names[function];
    float both = shared(&names->functions, own, other).weight;

    return both > 0 ? both / (own->weight + other->weight - both) : 0;
}

static float neighbour_weight(const struct names *names, uint32_t function, float likeness,
                              float distance)
{
    size_t programs = names->table->list[function].programs;

    return (likeness + 0.05F) / (distance + 50) /
           sqrtf(programs ? (float)programs : usual_programs);
}

static bool lies_in(const struct function_table *table, uint32_t place, const char *file)
{
    size_t size = span_length(function_table_place_file(table, place));

    return size == strlen(file) && memcmp(function_table_place_name(table, place), file, size) == 0;
}

static void search_file(const struct names *names, struct aim *aim, const struct words *own)
{
    const struct function_table *table = names->table;
    const struct code_target *target = aim->target;
    float line = 0;

    for (uint32_t i = target->id == HASH_ABSENT ? HASH_ABSENT : table->list[target->id].places;
         i != HASH_ABSENT; i = table->places[i].next) {
        if (lies_in(table, i, target->file))
            line = (float)table->places[i].first_line;
    }
    for (uint32_t i = 0; i < table->place_count; i++) {
        const struct function_place *place = &table->places[i];
        uint32_t id = place->function;

        if (id == target->id || names->functions.names[id].count == 0 ||
            !lies_in(table, i, target->file) || !function_table_place_is_own(table, i))
            continue;

        float distance = line > 0 && place->first_line > 0 ? fabsf((float)place->first_line - line)
                                                           : usual_distance;
        offer_neighbour(aim, (struct neighbour_function){
                                 id, .weight = neighbour_weight(
                                         names, id, likeness_to(names, own, id), distance)});
    }
}

void names_find_neighbours(const struct names *names, struct aim *aim)
{
    const struct code_target *target = aim->target;
    struct words own = words_of(&names->functions, target->function ? target->function : "");
    float total = 0;

    if (target->file)
        search_file(names, aim, &own);

    bool has_own_file = aim->neighbour_count > 0;
    for (uint32_t id = 0; target->function && !has_own_file && id < names->table->count; id++) {
        float likeness = likeness_to(names, &own, id);

        if (likeness >= least_likeness &&
            strcmp(names->table->list[id].name, target->function) != 0)
            offer_neighbour(
                aim, (struct neighbour_function){
                         id, .weight = neighbour_weight(names, id, likeness, usual_distance)});
    }
    for (size_t i = 0; i < aim->neighbour_count; i++)
        total += aim->neighbours[i].weight;
    for (size_t i = 0; i < aim->neighbour_count; i++)
        aim->neighbours[i].weight /= total;
}

/* One shared word, such as "probe", is too often chance. */
bool names_compare_calls(const struct names *names, const char *function, float *likeness)
{
    struct words own = words_of(&names->calls, function);
    bool any = false;

    for (size_t i = 0; i < names->calls.name_count; i++) {
        const struct words *call = &names->calls.names[i];
        struct words both = shared(&names->calls, &own, call);

        likeness[i] = both.count > 1 ? both.weight / sqrtf(own.weight * call->weight) : 0;
        any |= both.count > 1;
    }
    return any;
}
