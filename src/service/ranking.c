#include "syzencoder/service/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A reach classifier gives every call a little of the score. What is lighter than this is noise. */
static const double least_share_of_reach = 0.01;

static bool add_call(struct ranking *ranking, const struct input *input, size_t call, double score,
                     struct error *err)
{
    struct span name = input->calls[call].name;
    struct ranking_row *rows =
        memory_grow(ranking->rows, &ranking->capacity, ranking->count + 1, sizeof *rows, err);
    uint32_t row;

    if (!rows)
        return false;
    ranking->rows = rows;
    if (!strings_add(&ranking->names, input->program.text.data + name.start, span_length(name),
                     &row, err))
        return false;
    if (row == ranking->count)
        rows[ranking->count++].weight = 0;
    rows[row].weight += score;
    return true;
}

bool ranking_add(struct ranking *ranking, const struct query *query, struct error *err)
{
    /* In a reach classifier's scores, a long argument counts for no more than a short one. */
    bool whole = query_reach(query) != NULL;

    ranking->least_share = whole ? least_share_of_reach : 0;
    for (size_t i = 0; i < query->count; i++) {
        const struct query_result *result = &query->results[i];
        const struct input *input = &result->input;

        if (query->options.only_predicted &&
            result->attribution.label != result->attribution.predicted)
            continue;
        ranking->unreliable += !result->reliable;
        for (size_t call = 0; result->reliable && call < input->call_count; call++) {
            struct call_score score = result->call_scores[call];

            if (!add_call(ranking, input, call, whole ? score.whole : score.name, err))
                return false;
        }
    }
    return true;
}

static int largest_first(const void *left, const void *right)
{
    const struct ranking_row *a = left, *b = right;

    if (a->weight != b->weight)
        return a->weight < b->weight ? 1 : -1;
    return strcmp(a->name, b->name);
}

void ranking_finish(struct ranking *ranking)
{
    struct ranking_row *rows = ranking->rows;
    size_t kept = 0;
    double length = 0, largest = 0;

    for (size_t i = 0; i < ranking->count; i++)
        largest = fmax(largest, rows[i].weight);
    for (uint32_t i = 0; i < ranking->count; i++) {
        if (rows[i].weight > ranking->least_share * largest) {
            length = hypot(length, rows[i].weight);
            rows[kept++] =
                (struct ranking_row){strings_get(&ranking->names, i, NULL), rows[i].weight};
        }
    }
    ranking->count = kept;
    if (kept > 1)
        qsort(rows, kept, sizeof *rows, largest_first);
    for (size_t i = 0; i < kept; i++)
        rows[i].weight /= length;
}

void ranking_release(struct ranking *ranking)
{
    strings_release(&ranking->names);
    free(ranking->rows);
    *ranking = (struct ranking){0};
}
