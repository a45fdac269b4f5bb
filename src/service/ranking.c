#include "syzencoder/service/ranking.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_names(const void *left, const void *right)
{
    const struct ranking_row *a = left, *b = right;

    return strcmp(a->name, b->name);
}

static bool add_score(struct ranking *ranking, const char *name, size_t length, double score,
                      struct error *err)
{
    struct ranking_row **rows = memory_grow(ranking->rows, &ranking->capacity, ranking->count + 1,
                                            sizeof(struct ranking_row *), err);

    if (!rows)
        return false;
    ranking->rows = rows;

    struct ranking_row *row = memory_new(1, sizeof *row + length + 1, err);
    if (!row)
        return false;
    memcpy(row->name, name, length);

    struct ranking_row **found = tsearch(row, &ranking->by_name, compare_names);
    if (found)
        (*found)->weight += score;
    if (found && *found == row)
        rows[ranking->count++] = row;
    else
        free(row);
    return found || error_no_memory(err);
}

bool ranking_add(struct ranking *ranking, const struct query *query, struct error *err)
{
    for (size_t i = 0; i < query->count; i++) {
        const struct query_result *result = &query->results[i];
        const struct input *input = &result->input;

        if (query->options.only_predicted &&
            result->attribution.label != result->attribution.predicted)
            continue;
        for (size_t call = 0; call < input->call_count; call++) {
            struct span name = input->calls[call].name;

            if (!add_score(ranking, input->program.text.data + name.start, span_length(name),
                           result->call_scores[call].name, err))
                return false;
        }
    }
    return true;
}

static int largest_first(const void *left, const void *right)
{
    const struct ranking_row *a = *(struct ranking_row *const *)left;
    const struct ranking_row *b = *(struct ranking_row *const *)right;

    if (a->weight != b->weight)
        return a->weight < b->weight ? 1 : -1;
    return compare_names(a, b);
}

void ranking_finish(struct ranking *ranking)
{
    struct ranking_row **rows = ranking->rows;
    size_t positive = 0;
    double length = 0;

    for (size_t i = 0; i < ranking->count; i++) {
        if (rows[i]->weight > 0) {
            length = hypot(length, rows[i]->weight);
            rows[positive++] = rows[i];
        }
    }
    ranking->count = positive;
    if (positive > 1)
        qsort(rows, positive, sizeof(struct ranking_row *), largest_first);
    for (size_t i = 0; i < positive; i++)
        rows[i]->weight /= length;
}

void ranking_release(struct ranking *ranking)
{
    tdestroy(ranking->by_name, free);
    free(ranking->rows);
    *ranking = (struct ranking){0};
}
