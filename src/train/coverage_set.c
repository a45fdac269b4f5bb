#include "coverage_set.h"

#include "syzencoder/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NO_ROW UINT32_MAX

/* The names go in the header of a safetensors file, which must stay within what we read. */
#define MOST_FUNCTIONS  100000
#define MOST_NAME_BYTES (3 * MIB)

static bool add_copy(struct coverage_set *set, struct dataset *dataset,
                     const struct input_window *calls, size_t call_count,
                     struct function_set reached, struct error *err)
{
    size_t start = set->reached.size / sizeof *reached.ids;

    buffer_append(&set->reached, reached.ids, reached.count * sizeof *reached.ids);
    buffer_append(&set->spans, &(struct span){start, start + reached.count}, sizeof(struct span));
    return buffer_check(&set->reached, err) && buffer_check(&set->spans, err) &&
           dataset_add_windows(dataset, calls, call_count, set->table.programs - 1, err);
}

bool coverage_set_add(struct coverage_set *set, struct dataset *dataset, const struct input *input,
                      const struct reader_item *item, size_t most_tokens, struct error *err)
{
    const struct input_window *calls = input->windows;
    size_t count = input->window_count, first = count;

    if (!coverage_count(&set->latest, &set->table, item->coverage, count, err))
        return false;
    for (size_t i = 0; i < set->latest.call_count; i++) {
        if (!add_copy(set, dataset, &calls[i], 1, coverage_of_call(&set->latest, i), err))
            return false;
    }
    if (set->latest.call_count > 0)
        return true;

    /* A manager keeps a program for one call, and minimises away those after it. */
    for (size_t tokens = 0; first > 0 && tokens + calls[first - 1].count <= most_tokens;)
        tokens += calls[--first].count;
    set->cut += first > 0;
    return add_copy(set, dataset, calls + first, count - first, coverage_of_program(&set->latest),
                    err);
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const struct function *)left)->name, ((const struct function *)right)->name);
}

static bool choose_functions(struct coverage_set *set, size_t fewest_programs, struct error *err)
{
    const struct coverage_head *earlier = &set->earlier;
    size_t bytes = 0, row;

    set->functions = memory_new(set->table.count, sizeof *set->functions, err);
    if (!set->functions)
        return false;
    for (size_t id = 0; id < set->table.count; id++) {
        const struct function *function = &set->table.list[id];

        if (function->programs < fewest_programs)
            continue;
        set->functions[set->function_count++] = *function;
        if (!coverage_head_find(earlier, function->name, &row)) {
            bytes += strlen(function->name);
            set->head_rows++;
        }
    }
    for (row = 0; row < earlier->count; row++, set->head_rows++)
        bytes += strlen(earlier->names[row]);
    if (set->function_count == 0)
        return error_set(err, ERROR_INVALID,
                         "no function was reached by %zu of the %zu programs: give more programs, "
                         "or lower --min-programs",
                         fewest_programs, set->table.programs);
    if (set->head_rows > MOST_FUNCTIONS || bytes > MOST_NAME_BYTES)
        return error_set(err, ERROR_TOO_LARGE,
                         "%zu functions with %zu bytes of names are too many for a head: raise "
                         "--min-programs",
                         set->head_rows, bytes);
    qsort(set->functions, set->function_count, sizeof *set->functions, by_name);
    return true;
}

struct merger {
    struct coverage_set *set;
    uint32_t *rows;                   /* by a function's id */
    size_t *counts;                   /* by row: all zero between examples */
    struct reached_function *reached; /* room for every row */
};

static void assign_rows(struct merger *m)
{
    struct coverage_set *set = m->set;

    for (size_t id = 0; id < set->table.count; id++) {
        const struct function *found = bsearch(&set->table.list[id], set->functions,
                                               set->function_count, sizeof *found, by_name);

        m->rows[id] = found ? (uint32_t)(found - set->functions) : NO_ROW;
    }
    for (size_t row = 0; row < set->function_count; row++) {
        for (const char *c = set->functions[row].name; *c; c++)
            set->hash = random_branch(set->hash, (unsigned char)*c);
        set->hash = random_branch(set->hash, set->functions[row].programs);
    }
}

static int by_row(const void *left, const void *right)
{
    const struct reached_function *a = left, *b = right;

    return (a->row > b->row) - (a->row < b->row);
}

/* Adds one target for all the copies. */
static bool add_target(struct merger *m, struct examples copies, struct error *err)
{
    struct coverage_set *set = m->set;
    const uint32_t *ids = (const void *)set->reached.data;
    const struct span *spans = (const void *)set->spans.data;
    size_t count = copies.count, found = 0;

    for (size_t i = 0; i < count; i++) {
        struct span own = spans[copies.list[i].number];

        for (size_t at = own.start; at < own.end; at++) {
            uint32_t row = m->rows[ids[at]];

            if (row != NO_ROW && m->counts[row]++ == 0)
                m->reached[found++].row = row;
        }
    }
    /* So that the order of a record's names cannot change how sums round. */
    qsort(m->reached, found, sizeof *m->reached, by_row);
    for (struct reached_function *r = m->reached; r < m->reached + found; r++) {
        r->share = (float)m->counts[r->row] / (float)count;
        set->hash = random_branch(set->hash ^ r->row, m->counts[r->row]);
        m->counts[r->row] = 0;
    }
    set->hash = random_branch(set->hash, count);

    struct coverage_target *target = &set->targets[set->target_count++];
    *target =
        (struct coverage_target){memory_copy(m->reached, found * sizeof *m->reached, err), found};
    return target->reached != NULL;
}

/* Moves the first of each run of copies in `side` to the place in `all` that its target has. */
static bool merge_side(struct merger *m, struct examples all, struct examples side,
                       struct error *err)
{
    examples_sort(side);
    for (size_t done = 0; done < side.count;) {
        struct examples copies = examples_copies(side, done);
        struct example kept = copies.list[0];

        kept.number = m->set->target_count;
        if (!add_target(m, copies, err))
            return false;
        for (size_t i = 0; i < copies.count; i++) {
            if (i > 0)
                free(copies.list[i].ids);
            copies.list[i].ids = NULL;
        }
        all.list[kept.number] = kept;
        done += copies.count;
    }
    return true;
}

static bool merge(struct merger *m, struct dataset *dataset, struct split *split, struct error *err)
{
    const struct coverage_set *set = m->set;
    struct examples all = dataset->examples;
    size_t early = 0;

    assign_rows(m);
    while (early < all.count && all.list[early].label < set->table.programs - set->held_out)
        early++;
    if (!merge_side(m, all, examples_slice(all, 0, early), err))
        return false;

    size_t trained = set->target_count;
    if (!merge_side(m, all, examples_slice(all, early, SIZE_MAX), err))
        return false;
    dataset->examples.count = set->target_count;
    return split_init_at(split, dataset, trained, err);
}

static void release_copies(struct coverage_set *set)
{
    coverage_release(&set->latest);
    buffer_release(&set->reached);
    buffer_release(&set->spans);
}

bool coverage_set_finish(struct coverage_set *set, struct dataset *dataset, struct split *split,
                         size_t fewest_programs, double share, struct error *err)
{
    if (!choose_functions(set, fewest_programs, err))
        return false;
    set->held_out =
        min_size((size_t)lround((double)set->table.programs * share), set->table.programs - 1);
    set->targets = memory_new(dataset->examples.count, sizeof *set->targets, err);

    struct merger m = {set, memory_new(set->table.count, sizeof *m.rows, err),
                       memory_new(set->function_count, sizeof *m.counts, err),
                       memory_new(set->function_count, sizeof *m.reached, err)};
    bool ok = set->targets && m.rows && m.counts && m.reached && merge(&m, dataset, split, err);

    free(m.rows);
    free(m.counts);
    free(m.reached);
    release_copies(set);
    return ok;
}

bool coverage_set_head(struct coverage_head *head, const struct coverage_set *set,
                       const float *trained, size_t width, struct error *err)
{
    const struct coverage_head *earlier = &set->earlier;

    head->names = memory_new(set->head_rows, sizeof *head->names, err);
    head->weights = memory_new(set->head_rows, (width + 1) * sizeof(float), err);
    if (!head->names || !head->weights)
        return false;
    head->width = width;
    head->bias = head->weights + set->head_rows * width;
    for (size_t own = 0, old = 0; head->count < set->head_rows; head->count++) {
        int order = own == set->function_count ? 1 : -1; /* below 0 if the set's name comes next */

        if (own < set->function_count && old < earlier->count)
            order = strcmp(set->functions[own].name, earlier->names[old]);
        head->names[head->count] = order <= 0 ? set->functions[own].name : earlier->names[old];
        head->bias[head->count] =
            order <= 0 ? trained[set->function_count * width + own] : earlier->bias[old];
        memcpy(head->weights + head->count * width,
               order <= 0 ? trained + own * width : earlier->weights + old * width,
               width * sizeof(float));
        own += order <= 0;
        old += order >= 0;
    }
    return true;
}

void coverage_set_release(struct coverage_set *set)
{
    release_copies(set);
    for (size_t i = 0; i < set->target_count; i++)
        free(set->targets[i].reached);
    free(set->targets);
    free(set->functions);
    function_table_release(&set->table);
    coverage_head_release(&set->earlier);
}
