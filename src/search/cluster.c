#include "syzencoder/search/cluster.h"

#include "sketch.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/kernels/scan.h"

#include <stdlib.h>
#include <string.h>

#define NONE SIZE_MAX

struct turn {
    uint64_t length, twins;
    size_t member;
    size_t leader; /* the member whose turn is first among its twins */
};

/* A batch meets the earlier representatives on every thread, and then its own one row at a time. */
struct cluster_run {
    const struct clustering *clustering;
    struct sketcher sketcher;

    struct scan_columns columns; /* the representatives' sketches */
    size_t *representatives;     /* [columns.count] */

    size_t *batch_members;
    struct matrix batch;
    float *sketches, *floors; /* for each row of the batch */
    size_t first_row;         /* of the scan in progress */
};

static int by_length(const void *left, const void *right)
{
    const struct turn *a = left, *b = right;

    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return (a->member > b->member) - (a->member < b->member);
}

static int by_twins_then_length(const void *left, const void *right)
{
    const struct turn *a = left, *b = right;

    return a->twins != b->twins ? (a->twins < b->twins ? -1 : 1) : by_length(a, b);
}

static struct turn *order_turns(const struct cluster_member *members, size_t count,
                                struct error *err)
{
    struct turn *turns = memory_new(count, sizeof *turns, err);

    if (!turns)
        return NULL;
    for (size_t i = 0; i < count; i++)
        turns[i] = (struct turn){members[i].length, members[i].twins, i, i};
    qsort(turns, count, sizeof *turns, by_twins_then_length);
    for (size_t i = 1; i < count; i++) {
        if (turns[i].twins != 0 && turns[i].twins == turns[i - 1].twins)
            turns[i].leader = turns[i - 1].leader;
    }
    qsort(turns, count, sizeof *turns, by_length);
    return turns;
}

static void consider_pair(void *context, size_t scanned_row, size_t column)
{
    struct cluster_run *run = context;
    const struct matrix *vectors = run->clustering->vectors;
    size_t row = run->first_row + scanned_row, representative = run->representatives[column];
    struct cluster_member *member = &run->clustering->members[run->batch_members[row]];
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
    scan_rows(run, 0, run->batch.count, 0);
    for (size_t row = 0; row < run->batch.count; row++) {
        size_t index = run->batch_members[row];
        struct cluster_member *member = &run->clustering->members[index];

        scan_rows(run, row, 1, earlier);
        if (member->representative != NONE)
            continue;
        member->representative = run->representatives[run->columns.count] = index;
        member->similarity = 1;
        if (!scan_columns_add(&run->columns, run->sketches + row * run->sketcher.width, err))
            return false;
    }
    run->batch.count = 0;
    return true;
}

static void add_to_batch(struct cluster_run *run, size_t index)
{
    const struct clustering *clustering = run->clustering;
    size_t row = run->batch.count++, width = run->batch.width;

    memcpy(matrix_row(&run->batch, row), matrix_row(clustering->vectors, index),
           width * sizeof(float));
    run->batch_members[row] = index;
    run->floors[row] = (float)clustering->threshold - scan_rounding(width);
    clustering->members[index].representative = NONE;
}

static bool take_turns(struct cluster_run *run, const struct turn *turns, struct error *err)
{
    struct cluster_member *members = run->clustering->members;
    const struct turn *end = turns + run->clustering->vectors->count;

    for (const struct turn *turn = turns; turn < end; turn++) {
        if (turn->leader == turn->member)
            add_to_batch(run, turn->member);
        if (run->batch.count == run->batch.capacity && !assign_batch(run, err))
            return false;
    }
    if (run->batch.count > 0 && !assign_batch(run, err))
        return false;
    for (const struct turn *turn = turns; turn < end; turn++) {
        members[turn->member].representative = members[turn->leader].representative;
        members[turn->member].similarity = members[turn->leader].similarity;
    }
    return true;
}

static bool run_start(struct cluster_run *run, struct error *err)
{
    const struct clustering *clustering = run->clustering;
    const struct matrix *vectors = clustering->vectors;
    size_t rows = scan_batch_rows(clustering->backend);

    if (!sketcher_fit(&run->sketcher, clustering->backend, vectors, clustering->threshold, err))
        return false;
    run->columns.width = run->sketcher.width;
    run->representatives = memory_new(vectors->count, sizeof *run->representatives, err);
    run->batch_members = memory_new(rows, sizeof *run->batch_members, err);
    run->batch = (struct matrix){memory_new(rows * vectors->width, sizeof(float), err),
                                 .width = vectors->width, .capacity = rows};
    run->sketches = memory_new(rows * run->sketcher.width, sizeof(float), err);
    run->floors = memory_new(rows, sizeof(float), err);
    return run->representatives && run->batch_members && run->batch.values && run->sketches &&
           run->floors;
}

bool cluster_assign(const struct clustering *clustering, struct error *err)
{
    struct turn *turns = order_turns(clustering->members, clustering->vectors->count, err);
    struct cluster_run run = {.clustering = clustering};
    bool ok = turns && run_start(&run, err) && take_turns(&run, turns, err);

    sketcher_release(&run.sketcher);
    scan_columns_release(&run.columns);
    matrix_release(&run.batch);
    free(run.representatives);
    free(run.batch_members);
    free(run.sketches);
    free(run.floors);
    free(turns);
    return ok;
}
