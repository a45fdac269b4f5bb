#include "syzencoder/service/ranking.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/*
 * A reach classifier gives every call a little of the score, and nearly any descriptor has been
 * passed to a call at some time. What is lighter than these shares of the heaviest is such noise.
 */
static const double least_share_of_reach = 0.01, least_share_of_makers = 0.05;

enum { MOST_MAKERS = 32 }; /* behind one call */

static int compare_names(const void *left, const void *right)
{
    const struct ranking_row *a = left, *b = right;

    return strcmp(a->name, b->name);
}

/* Returns the name's row. */
static struct ranking_row *add_score(struct ranking *ranking, const char *name, size_t length,
                                     double score, struct error *err)
{
    struct ranking_row **rows = memory_grow(ranking->rows, &ranking->capacity, ranking->count + 1,
                                            sizeof(struct ranking_row *), err);

    if (!rows)
        return NULL;
    ranking->rows = rows;

    struct ranking_row *row = memory_new(1, sizeof *row + length + 1, err);
    if (!row)
        return NULL;
    memcpy(row->name, name, length);

    struct ranking_row **found = tsearch(row, &ranking->by_name, compare_names);
    if (found)
        (*found)->weight += score;
    if (found && *found == row)
        rows[ranking->count++] = row;
    else
        free(row);
    if (!found)
        error_no_memory(err);
    return found ? *found : NULL;
}

/* Lists the call, and then the makers behind it, each once. Returns how many that is. */
static size_t find_makers(const struct call *found[1 + MOST_MAKERS], const struct call *call)
{
    size_t count = 1;

    found[0] = call;
    for (size_t i = 0; i < count; i++) {
        const struct argument *nodes = found[i]->arguments;

        for (size_t k = 0; k < nodes->extent && count <= MOST_MAKERS; k++) {
            size_t at = 0;

            if (nodes[k].kind != ARGUMENT_RESOURCE || !nodes[k].resource.maker)
                continue;
            found[count] = nodes[k].resource.maker;
            while (found[at] != found[count])
                at++;
            count += at == count;
        }
    }
    return count;
}

static bool add_makers(struct ranking *makers, const struct arguments *arguments, size_t call,
                       double score, struct error *err)
{
    const struct call *found[1 + MOST_MAKERS];
    size_t count = call < arguments->call_count ? find_makers(found, &arguments->calls[call]) : 0;

    makers->least_share = least_share_of_makers;
    for (size_t i = 1; i < count; i++) {
        if (!add_score(makers, arguments->text + found[i]->name.start, span_length(found[i]->name),
                       score, err))
            return false;
    }
    return true;
}

static bool add_call(struct ranking *ranking, const struct input *input, size_t call, double score,
                     struct error *err)
{
    const struct input_call *own = &input->calls[call];
    struct ranking_row *row = add_score(ranking, input->program.text.data + own->name.start,
                                        span_length(own->name), score, err);

    return row && (!ranking->with_makers || score <= 0 ||
                   add_makers(&row->makers, &input->arguments, own->index, score, err));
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
    const struct ranking_row *a = *(struct ranking_row *const *)left;
    const struct ranking_row *b = *(struct ranking_row *const *)right;

    if (a->weight != b->weight)
        return a->weight < b->weight ? 1 : -1;
    return compare_names(a, b);
}

static void keep_heaviest(struct ranking *ranking)
{
    struct ranking_row **rows = ranking->rows;
    size_t positive = 0;
    double length = 0, largest = 0;

    for (size_t i = 0; i < ranking->count; i++)
        largest = fmax(largest, rows[i]->weight);
    for (size_t i = 0; i < ranking->count; i++) {
        if (rows[i]->weight > ranking->least_share * largest) {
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

void ranking_finish(struct ranking *ranking)
{
    keep_heaviest(ranking);
    for (size_t i = 0; i < ranking->count; i++)
        keep_heaviest(&ranking->rows[i]->makers);
}

static bool add_names(struct ranking *out, const struct ranking *from, struct error *err)
{
    for (size_t i = 0; i < from->count; i++) {
        if (!add_score(out, from->rows[i]->name, strlen(from->rows[i]->name), 0, err))
            return false;
    }
    return true;
}

bool ranking_enabled_calls(struct ranking *out, const struct ranking *ranking, struct error *err)
{
    bool ok = add_names(out, ranking, err);

    for (size_t i = 0; ok && i < ranking->count; i++)
        ok = add_names(out, &ranking->rows[i]->makers, err);
    return ok;
}

static void row_free(void *data)
{
    struct ranking_row *row = data;

    ranking_release(&row->makers);
    free(row);
}

void ranking_release(struct ranking *ranking)
{
    tdestroy(ranking->by_name, row_free);
    free(ranking->rows);
    *ranking = (struct ranking){0};
}
