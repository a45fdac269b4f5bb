#include "syzencoder/search/cluster.h"

#include "sketch.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/hash.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/kernels/scan.h"
#include "syzencoder/search/cover.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NONE SIZE_MAX

struct turn {
    uint64_t kind, length;
    size_t member;
    size_t leader; /* the member whose turn is first among its twins */
};

/* A batch meets the earlier representatives on every thread, and then its own one row at a time. */
struct cluster_run {
    struct clustering *clustering;
    struct sketcher sketcher;

    struct scan_columns columns; /* the representatives' sketches */
    const struct turn **leaders; /* [columns.count]: their turns */
    size_t kind_start;           /* the first column of the newest one's kind */

    const struct turn **batch_turns;
    struct matrix batch;
    float *sketches, *floors; /* for each row of the batch */
    size_t first_row;         /* of the scan in progress */
};

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_kind_then_length(const void *left, const void *right)
{
    const struct turn *a = left, *b = right;

    if (a->kind != b->kind)
        return compare(a->kind, b->kind);
    return a->length != b->length ? compare(a->length, b->length) : compare(a->member, b->member);
}

/*
 * A program that was cut, or whose coverage could not be recalled, has only its twins for its kind.
 * Where no length was saved, tokens stand in. What a manager would not take goes last.
 */
static struct turn turn_of(const struct entry *entry, size_t index)
{
    const struct traits *traits = &entry->key.traits;
    uint64_t length = traits->twins ? traits->length : (1ULL << 32) + (uint32_t)entry->token_count;
    bool in_doubt = entry->truncated || (entry->marked && entry->key.has_coverage);

    return (struct turn){in_doubt && traits->twins ? traits->twins : traits->kind,
                         length + ((uint64_t)traits->unfit << 40), index, index};
}

static struct turn *order_turns(const struct entries *programs, struct error *err)
{
    struct turn *turns = memory_new(programs->count, sizeof *turns, err);
    size_t *leaders = memory_new(programs->count, sizeof *leaders, err);
    struct hash_index twins = {0};
    bool ok = turns && leaders && hash_index_reserve(&twins, programs->count, err);

    for (size_t i = 0; ok && i < programs->count; i++)
        turns[i] = turn_of(programs->list[i], i);
    if (ok)
        qsort(turns, programs->count, sizeof *turns, by_kind_then_length);
    for (struct turn *turn = turns; ok && turn < turns + programs->count; turn++) {
        uint64_t digest = programs->list[turn->member]->key.traits.twins;
        uint32_t number;

        if (hash_index_add(&twins, digest, &number) || digest == 0)
            leaders[number] = turn->member;
        turn->leader = leaders[number];
    }
    hash_index_release(&twins);
    free(leaders);
    if (!ok)
        free(turns);
    return ok ? turns : NULL;
}

static void consider_pair(void *context, size_t scanned_row, size_t column)
{
    struct cluster_run *run = context;
    const struct matrix *vectors = &run->clustering->vectors;
    size_t row = run->first_row + scanned_row, representative = run->leaders[column]->member;
    struct cluster_member *member = &run->clustering->members[run->batch_turns[row]->member];

    if (run->leaders[column]->kind != run->batch_turns[row]->kind)
        return;

    double similarity = floats_cosine(matrix_row(&run->batch, row),
                                      matrix_row(vectors, representative), vectors->width);

    if (member->representative == NONE ? similarity >= run->clustering->threshold
                                       : similarity > member->similarity) {
        member->representative = representative;
        member->similarity = similarity;
        run->floors[row] = (float)similarity - scan_rounding(vectors->width);
    }
}

static void scan_rows(struct cluster_run *run, size_t first_row, size_t count, size_t first_column)
{
    struct scan scan = {
        .rows = run->sketches + first_row * run->sketcher.width,
        .row_count = count,
        .columns = &run->columns,
        .first_column = first_column,
        .floors = run->floors + first_row,
        .visit = consider_pair,
        .context = run,
    };

    run->first_row = first_row;
    scan_products(run->clustering->backend, &scan);
}

static bool assign_batch(struct cluster_run *run, struct error *err)
{
    size_t earlier = run->columns.count;

    if (*run->clustering->stop)
        return error_set(err, ERROR_CANCELLED, "stopped");
    if (!sketcher_apply(&run->sketcher, run->clustering->backend, run->sketches, &run->batch, err))
        return false;
    scan_rows(run, 0, run->batch.count, run->kind_start);
    for (size_t row = 0; row < run->batch.count; row++) {
        const struct turn *turn = run->batch_turns[row];
        struct cluster_member *member = &run->clustering->members[turn->member];
        size_t count = run->columns.count;

        if (count > 0 && run->leaders[count - 1]->kind == turn->kind)
            scan_rows(run, row, 1, max_size(earlier, run->kind_start));
        else
            run->kind_start = count;
        if (member->representative != NONE)
            continue;
        run->leaders[count] = turn;
        member->representative = turn->member;
        member->similarity = 1;
        if (!scan_columns_add(&run->columns, run->sketches + row * run->sketcher.width, err))
            return false;
    }
    run->batch.count = 0;
    return true;
}

static void add_to_batch(struct cluster_run *run, const struct turn *turn)
{
    const struct clustering *clustering = run->clustering;
    size_t row = run->batch.count++, width = run->batch.width;

    memcpy(matrix_row(&run->batch, row), matrix_row(&clustering->vectors, turn->member),
           width * sizeof(float));
    run->batch_turns[row] = turn;
    run->floors[row] = (float)clustering->threshold - scan_rounding(width);
    clustering->members[turn->member].representative = NONE;
}

static bool take_turns(struct cluster_run *run, const struct turn *turns, struct error *err)
{
    struct cluster_member *members = run->clustering->members;
    const struct turn *end = turns + run->clustering->programs.count;

    for (const struct turn *turn = turns; turn < end; turn++) {
        if (turn->leader == turn->member)
            add_to_batch(run, turn);
        if (run->batch.count == run->batch.capacity && !assign_batch(run, err))
            return false;
    }
    if (run->batch.count > 0 && !assign_batch(run, err))
        return false;
    for (const struct turn *turn = turns; turn < end; turn++)
        members[turn->member] = members[turn->leader];
    return true;
}

/* Only programs of one kind are compared. */
static size_t count_pairs(const struct turn *turns, size_t count)
{
    size_t pairs = 0;

    for (size_t i = 0, first = 0; i < count; i++) {
        first = turns[i].kind == turns[first].kind ? first : i;
        pairs += i - first;
    }
    return pairs;
}

static bool run_start(struct cluster_run *run, const struct turn *turns, struct error *err)
{
    const struct clustering *clustering = run->clustering;
    const struct matrix *vectors = &clustering->vectors;
    size_t rows = scan_batch_rows(clustering->backend);

    run->sketcher.width = vectors->width;
    if (count_pairs(turns, vectors->count) >= SKETCH_FEWEST_PAIRS &&
        !sketcher_fit(&run->sketcher, clustering->backend, vectors, clustering->threshold, err))
        return false;
    run->columns.width = run->sketcher.width;
    run->leaders = memory_new(vectors->count, sizeof(struct turn *), err);
    run->batch_turns = memory_new(rows, sizeof(struct turn *), err);
    run->batch = (struct matrix){memory_new(rows * vectors->width, sizeof(float), err),
                                 .width = vectors->width, .capacity = rows};
    run->sketches = memory_new(rows * run->sketcher.width, sizeof(float), err);
    run->floors = memory_new(rows, sizeof(float), err);
    return run->leaders && run->batch_turns && run->batch.values && run->sketches && run->floors;
}

static bool assign_members(struct clustering *clustering, struct error *err)
{
    struct turn *turns = order_turns(&clustering->programs, err);
    struct cluster_run run = {.clustering = clustering};
    bool ok = turns && run_start(&run, turns, err) && take_turns(&run, turns, err);

    sketcher_release(&run.sketcher);
    scan_columns_release(&run.columns);
    matrix_release(&run.batch);
    free(run.leaders);
    free(run.batch_turns);
    free(run.sketches);
    free(run.floors);
    free(turns);
    return ok;
}

/* Makes representatives of the members that it takes to cover all, or all that a manager takes. */
static bool keep_coverage(struct clustering *clustering, bool only_fit, struct error *err)
{
    struct entry **programs = clustering->programs.list;
    size_t count = clustering->programs.count;
    struct function_set *sets = memory_new(count, sizeof *sets, err);
    bool *chosen = memory_new(count, sizeof *chosen, err), ok = sets && chosen;

    for (size_t i = 0; ok && i < count; i++) {
        const struct entry *entry = programs[i];

        if (!only_fit || !entry->key.traits.unfit)
            sets[i] = (struct function_set){entry->reached.ids, entry->reached.count};
        /* A copy of its representative is kept already, whatever coverage it lists. */
        chosen[i] = entry->key.text == programs[clustering->members[i].representative]->key.text;
    }
    ok = ok && cover_complete(sets, chosen, count, err);
    for (size_t i = 0; ok && i < count; i++) {
        struct cluster_member *member = &clustering->members[i];

        if (chosen[i] && programs[i]->key.text != programs[member->representative]->key.text)
            *member = (struct cluster_member){i, .similarity = 1};
    }
    free(sets);
    free(chosen);
    return ok;
}

static int largest_first(const void *left, const void *right)
{
    const struct cluster *a = left, *b = right;

    return a->size != b->size ? compare(b->size, a->size)
                              : compare(a->representative, b->representative);
}

static bool rank_clusters(struct clustering *clustering, struct error *err)
{
    size_t count = clustering->programs.count;
    struct cluster *clusters = clustering->clusters = memory_new(count, sizeof *clusters, err);

    if (!clusters)
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct cluster_member *member = &clustering->members[i];
        struct cluster *cluster = &clusters[member->representative];

        cluster->representative = member->representative;
        cluster->least_similarity =
            fmin(member->similarity, cluster->size ? cluster->least_similarity : 1);
        clustering->cluster_count += cluster->size++ == 0;
    }
    qsort(clusters, count, sizeof *clusters, largest_first);
    for (size_t i = 0; i < clustering->cluster_count; i++)
        clustering->members[clusters[i].representative].cluster = i + 1;
    return true;
}

bool clustering_add(void *data, struct entry *entry, const float *vector, size_t width,
                    struct error *err)
{
    struct clustering *clustering = data;

    return entries_take(&clustering->programs, entry, err) &&
           matrix_add(&clustering->vectors, vector, width, err);
}

bool clustering_finish(struct clustering *clustering, struct error *err)
{
    clustering->members = memory_new(clustering->programs.count, sizeof *clustering->members, err);

    bool ok = clustering->members && assign_members(clustering, err);
    matrix_release(&clustering->vectors);
    return ok && keep_coverage(clustering, true, err) && keep_coverage(clustering, false, err) &&
           rank_clusters(clustering, err);
}

void clustering_release(struct clustering *clustering)
{
    entries_release(&clustering->programs);
    matrix_release(&clustering->vectors);
    free(clustering->members);
    free(clustering->clusters);
}
