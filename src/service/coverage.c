/*
 * QUERY_COVERAGE. The head gives each call a logit for each function, and a program's is the
 * largest of its calls'.
 */
#include "internal.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/encoder/packed_head.h"
#include "syzencoder/formats/functions.h"

#include <stdlib.h>
#include <string.h>

/* The logits of this many calls stay in cache beside the weights. */
enum { CALLS_AT_ONCE = 48 };

static bool load_head(struct served_head *served, const struct service *service, struct error *err)
{
    struct coverage_head *head = &served->head;

    coverage_head_release(head);
    if (!coverage_head_load(head, service->model, err))
        return false;
    if (head->count == 0)
        return error_set(err, ERROR_INVALID,
                         "the model %s has no coverage head: scout has one, and pretrain "
                         "--objective coverage makes one",
                         service->model->name);
    for (size_t row = 0; row < head->count; row++)
        served->longest_name = max_size(served->longest_name, strlen(head->names[row]));
    served->linear = packed_head_new(
        service->device,
        &(struct linear_weights){head->weights, head->bias, head->count, head->width}, err);
    return served->linear != NULL;
}

/* Most runs never ask for it, so the first that does loads it. */
static const struct coverage_head *head_of(struct service *service, struct error *err)
{
    struct served_head *served = &service->coverage;

    pthread_mutex_lock(&served->lock);

    bool ok = served->linear || load_head(served, service, err);
    pthread_mutex_unlock(&served->lock);
    return ok ? &served->head : NULL;
}

void coverage_unload(struct served_head *served)
{
    linear_free(served->linear);
    coverage_head_release(&served->head);
    pthread_mutex_destroy(&served->lock);
}

/* A head knows no files, and only an older one has a row for each clone. */
static bool find_row(const struct coverage_head *head, struct text name, size_t *row,
                     struct error *err)
{
    struct span function = function_name_parse(name.data, name.size).function;
    char *bare = memory_copy(name.data + function.start, span_length(function), err);
    bool found = bare && strlen(name.data) == name.size &&
                 (coverage_head_find(head, name.data, row) || coverage_head_find(head, bare, row));

    if (bare && !found) {
        error_set(err, ERROR_INVALID,
                  "the model's coverage head does not know the function \"%.200s\"; a top of %zu "
                  "lists all that it knows",
                  name.data, head->count);
        error_blame(err, "functions");
    }
    free(bare);
    return found;
}

bool service_choose_function(struct service *service, struct function_choice *choice,
                             struct text name, struct error *err)
{
    const struct coverage_head *head = head_of(service, err);
    size_t row;

    if (!head || !find_row(head, name, &row, err))
        return false;
    if (!choice->rows && !((choice->rows = memory_new(head->count, sizeof *choice->rows, err)) &&
                           (choice->has = memory_new(head->count, sizeof *choice->has, err))))
        return false;
    if (!choice->has[row])
        choice->rows[choice->count++] = (uint32_t)row;
    choice->has[row] = true;
    return true;
}

void function_choice_release(struct function_choice *choice)
{
    free(choice->rows);
    free(choice->has);
}

bool coverage_choose(struct query *query, struct error *err)
{
    struct query_options *options = &query->options;
    const struct function_choice *named = options->functions;
    const struct coverage_head *head = head_of(query->service, err);

    options->functions = NULL;
    if (!head)
        return false;
    if (query->readings->input_options.form != FORM_CALLS)
        return error_set(err, ERROR_INVALID, "a coverage head reads only the form %s",
                         form_names[FORM_CALLS]);
    query->row_count = named ? named->count : head->count;
    if (options->top == 0)
        options->top = named ? named->count : QUERY_USUAL_TOP;
    options->top = min_size(options->top, query->row_count);
    return !named ||
           (query->rows = memory_copy(named->rows, named->count * sizeof *named->rows, err));
}

/* Rows are in the order of their names, so those break a tie. */
static int by_likelihood(const void *left, const void *right)
{
    const struct likely_function *a = left, *b = right;

    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* Keeps twice as many as are wanted. Each time that fills, the worse half sets the bar. */
static bool keep_top(const struct query *query, struct query_result *result, const float *logits,
                     struct error *err)
{
    size_t top = query->options.top, room = min_size(2 * top, query->row_count), count = 0;
    struct likely_function *kept = result->functions = memory_new(room, sizeof *kept, err);
    float bar = -INFINITY;

    if (!kept)
        return false;
    if (!floats_are_finite(logits, query->row_count))
        return error_set(err, ERROR_SYSTEM, "the coverage head's logits are not finite");
    for (size_t i = 0; i < query->row_count; i++) {
        if (logits[i] < bar)
            continue;
        if (count == room) {
            qsort(kept, count, sizeof *kept, by_likelihood);
            bar = kept[(count = top) - 1].logit;
        }
        kept[count++] =
            (struct likely_function){query->rows ? query->rows[i] : (uint32_t)i, logits[i]};
    }
    qsort(kept, count, sizeof *kept, by_likelihood);
    return true;
}

static bool score_named(const struct query *query, float *best, struct error *err)
{
    const struct coverage_head *head = &query->service->coverage.head;

    for (struct query_result *r = query->results; r < query->results + query->count; r++) {
        for (size_t i = 0; i < query->row_count; i++) {
            const float *weights = head->weights + query->rows[i] * head->width;
            double peak = -INFINITY;

            for (size_t call = 0; call < r->vectors.count; call++)
                peak = fmax(
                    floats_dot(weights, r->vectors.values + call * head->width, head->width), peak);
            best[i] = (float)(peak + head->bias[query->rows[i]]);
        }
        if (!keep_top(query, r, best, err))
            return false;
    }
    return true;
}

/* A place among all the calls of a query. */
struct cursor {
    size_t program, call;
};

/* Returns whether that was its program's last call. */
static bool advance(struct cursor *at, const struct query *query)
{
    if (++at->call < query->results[at->program].vectors.count)
        return false;
    *at = (struct cursor){.program = at->program + 1};
    return true;
}

static void raise_to(float *restrict best, const float *restrict logits, size_t count)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        best[i] = at_least(logits[i], best[i]);
}

/* Products take the calls as they come, whichever programs they are of. */
static bool score_all(const struct query *query, float *best, struct error *err)
{
    const struct served_head *served = &query->service->coverage;
    size_t width = served->head.width, functions = query->row_count, most = 0;

    for (size_t i = 0; i < query->count && most < CALLS_AT_ONCE; i++)
        most += query->results[i].vectors.count;
    most = round_up(min_size(most, CALLS_AT_ONCE), ROW_MULTIPLE);

    float *calls = memory_new(most, (width + functions) * sizeof *calls, err);
    bool ok = calls != NULL;

    for (struct cursor read = {0}, done = {0}; ok && done.program < query->count;) {
        float *logits = calls + most * width;
        size_t count = 0;

        for (; count < most && read.program < query->count; advance(&read, query))
            memcpy(calls + count++ * width,
                   query->results[read.program].vectors.values + read.call * width,
                   width * sizeof *calls);
        ok = packed_head_apply(query->service->device, served->linear, logits, calls, count, err);
        for (; ok && count-- > 0; logits += functions) {
            if (done.call == 0)
                memcpy(best, logits, functions * sizeof *best);
            else
                raise_to(best, logits, functions);
            if (advance(&done, query))
                ok = keep_top(query, &query->results[done.program - 1], best, err);
        }
    }
    free(calls);
    return ok;
}

bool coverage_finish(const struct query *query, struct error *err)
{
    float *best = memory_new(query->row_count, sizeof *best, err);
    bool ok = best && (query->rows ? score_named : score_all)(query, best, err);

    free(best);
    return ok;
}
