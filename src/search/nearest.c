#include "syzencoder/search/nearest.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <stdlib.h>

/* A batch stays in the cache from its reading to its matmul. */
#define BATCH_BYTES (512 * KIB)

static bool is_worse(const struct neighbour *a, const struct neighbour *b)
{
    return a->similarity != b->similarity ? a->similarity < b->similarity : a->arrival > b->arrival;
}

static int best_first(const void *left, const void *right)
{
    return is_worse(left, right) - is_worse(right, left);
}

static bool heap_push(struct neighbours *heap, struct neighbour added)
{
    struct error ignored;
    struct neighbour *list =
        memory_grow(heap->list, &heap->capacity, heap->count + 1, sizeof *list, &ignored);

    if (!list)
        return false;
    heap->list = list;

    size_t at = heap->count++;
    for (; at > 0 && is_worse(&added, &list[(at - 1) / 2]); at = (at - 1) / 2)
        list[at] = list[(at - 1) / 2];
    list[at] = added;
    return true;
}

static void heap_replace_worst(struct neighbours *heap, struct neighbour added)
{
    struct neighbour *list = heap->list;
    size_t at = 0;

    for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && is_worse(&list[child + 1], &list[child]);
        if (!is_worse(&list[child], &added))
            break;
        list[at] = list[child];
    }
    list[at] = added;
}

static void consider_pair(void *context, size_t query, size_t column)
{
    struct nearest *nearest = context;
    struct neighbours *heap = &nearest->found[query];
    size_t width = nearest->batch.width;
    struct neighbour candidate = {
        nearest->held.list[nearest->held.count - nearest->batch.count + column],
        floats_cosine(matrix_row(&nearest->query_vectors, query),
                      matrix_row(&nearest->batch, column), width),
        nearest->arrivals + column,
    };

    if (candidate.similarity < nearest->threshold ||
        (nearest->exclude_self &&
         origin_is_same(&candidate.entry->origin, &nearest->queries.list[query]->origin)))
        return;
    if (heap->count == nearest->top) {
        if (is_worse(heap->list, &candidate))
            heap_replace_worst(heap, candidate);
    } else if (!heap_push(heap, candidate)) {
        nearest->out_of_memory = true;
    }
    if (heap->count == nearest->top)
        nearest->floors[query] = (float)heap->list->similarity - scan_rounding(width);
}

/* Frees the entries that are no query's neighbour. Waiting until they double keeps that linear. */
static void sweep(struct nearest *nearest)
{
    struct entries *held = &nearest->held;
    size_t kept = 0, neighbours = 0;

    for (size_t query = 0; query < nearest->queries.count; query++) {
        for (size_t k = 0; k < nearest->found[query].count; k++, neighbours++)
            nearest->found[query].list[k].entry->marked = true;
    }
    for (size_t i = 0; i < held->count; i++) {
        if (held->list[i]->marked) {
            held->list[i]->marked = false;
            held->list[kept++] = held->list[i];
        } else {
            entry_free(held->list[i]);
        }
    }
    held->count = kept;
    nearest->next_sweep = kept + neighbours;
}

static bool make_heaps(struct nearest *nearest, struct error *err)
{
    size_t count = nearest->queries.count;

    nearest->found = memory_new(count, sizeof *nearest->found, err);
    nearest->floors = memory_new(count, sizeof *nearest->floors, err);
    for (size_t i = 0; nearest->floors && i < count; i++)
        nearest->floors[i] =
            (float)nearest->threshold - scan_rounding(nearest->query_vectors.width);
    return nearest->found && nearest->floors;
}

static bool search_batch(struct nearest *nearest, struct error *err)
{
    if (!nearest->found && !make_heaps(nearest, err))
        return false;

    struct scan scan = {
        .rows = nearest->query_vectors.values,
        .row_count = nearest->queries.count,
        .columns = &nearest->packed_batch,
        .floors = nearest->floors,
        .visit = consider_pair,
        .context = nearest,
    };
    scan_products(nearest->backend, &scan);
    nearest->arrivals += nearest->batch.count;
    nearest->batch.count = nearest->packed_batch.count = 0;
    if (nearest->held.count >= nearest->next_sweep)
        sweep(nearest);
    return !nearest->out_of_memory || error_no_memory(err);
}

bool nearest_add_query(void *data, struct entry *entry, const float *vector, size_t width,
                       struct error *err)
{
    struct nearest *nearest = data;

    nearest->packed_batch.width = width;
    return entries_take(&nearest->queries, entry, err) &&
           matrix_add(&nearest->query_vectors, vector, width, err);
}

bool nearest_offer(void *data, struct entry *entry, const float *vector, size_t width,
                   struct error *err)
{
    struct nearest *nearest = data;
    struct matrix *batch = &nearest->batch;

    return entries_take(&nearest->held, entry, err) && matrix_add(batch, vector, width, err) &&
           scan_columns_add(&nearest->packed_batch, matrix_row(batch, batch->count - 1), err) &&
           (batch->count * batch->width * sizeof(float) < BATCH_BYTES ||
            search_batch(nearest, err));
}

bool nearest_finish(struct nearest *nearest, struct error *err)
{
    nearest->next_sweep = 0;
    if (!search_batch(nearest, err))
        return false;
    for (size_t i = 0; i < nearest->queries.count; i++) {
        struct neighbours *found = &nearest->found[i];

        if (found->count > 1)
            qsort(found->list, found->count, sizeof *found->list, best_first);
    }
    return true;
}

void nearest_release(struct nearest *nearest)
{
    for (size_t i = 0; nearest->found && i < nearest->queries.count; i++)
        free(nearest->found[i].list);
    free(nearest->found);
    free(nearest->floors);
    entries_release(&nearest->queries);
    entries_release(&nearest->held);
    matrix_release(&nearest->query_vectors);
    matrix_release(&nearest->batch);
    scan_columns_release(&nearest->packed_batch);
}
