#include "window.h"

#include "syzencoder/base/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FEWEST_EXAMPLES = 100 };

static void forget_set(struct window *window)
{
    reach_set_free(window->set);
    window->set = NULL;
}

void window_free(struct window *window)
{
    if (!window)
        return;
    list_remove(&window->link);
    forget_set(window);
    free(window->listing.examples);
    free(window);
}

static size_t loaded_count(const struct window *window)
{
    return window->set ? reach_set_count(window->set) : 0;
}

/* Sliding a window means loading it all again, so it may grow by a quarter first. */
static size_t largest_count(const struct window *window)
{
    return window->most + window->most / 4;
}

/*
 * Old positives remind a candidate of rare ways to the target. Their negatives are gone, so they
 * would inflate every probability: together they weigh only a quarter as much as the recent ones.
 * They are spread among the negatives, since a fit is validated in order and needs both classes.
 */
static bool mix_in_old_positives(struct listing *listing, size_t old_count, struct error *err)
{
    double old = 0, recent = 0;

    for (size_t i = 0; i < listing->count; i++) {
        if (listing->examples[i].label > 0)
            *(i < old_count ? &old : &recent) += listing->examples[i].weight;
    }
    for (size_t i = 0; i < old_count; i++) {
        listing->examples[i].old = true;
        listing->examples[i].weight *= (float)fmin(fmax(recent / 4, 2) / old, 1);
    }
    return old_count == 0 || listing_spread(listing, (listing->count + old_count) / 2, err);
}

/* Lists some old positives, and then the newest run of examples that has no gap. */
static bool list_anew(struct online *online, struct window *window, struct error *err)
{
    struct example_filter all = {largest_count(window) + 1, .after = window->learn_after};
    struct listing *listing = &window->listing;
    size_t quarter = window->most / 4, start = 0;

    forget_set(window);
    listing->count = 0;
    if (!online_list(online, window->classifier, all, listing, err))
        return false;
    if (listing->count == 0)
        return true;
    if (listing->count == all.most)
        start = listing->count - 3 * quarter;
    while (start + 1 < listing->count && listing->examples[start].old)
        start++;

    int64_t first = listing->examples[start].id;
    struct example_filter older = {quarter, window->learn_after, first, .least_label = 1};
    struct example_filter newer = {largest_count(window), .after = first - 1};
    listing->count = 0;
    if (!online_list(online, window->classifier, older, listing, err))
        return false;

    size_t old_count = listing->count;
    return online_list(online, window->classifier, newer, listing, err) &&
           mix_in_old_positives(listing, old_count, err);
}

static bool list_arrivals(struct online *online, struct window *window, struct error *err)
{
    struct example_filter filter = {.most = largest_count(window) + 1};
    struct listing *listing = &window->listing;
    size_t known = listing->count;

    for (size_t i = 0; i < known; i++) {
        if (listing->examples[i].id > filter.after)
            filter.after = listing->examples[i].id;
    }
    if (known > 0 && !online_list(online, window->classifier, filter, listing, err))
        return false;

    bool has_gap = listing->count > known && listing->examples[known].old;
    return (known > 0 && listing->count < filter.most && !has_gap) ||
           list_anew(online, window, err);
}

static struct window *window_of(struct round_context *context, const struct record *record,
                                struct error *err)
{
    list_for_each (node, &context->windows) {
        if (CONTAINER_OF(node, struct window, link)->classifier == record->id) {
            list_remove(node);
            return CONTAINER_OF(node, struct window, link);
        }
    }

    struct window *window = memory_new(1, sizeof *window, err);
    if (window) {
        window->classifier = record->id;
        window->most = context->online->settings->round_examples;
        memcpy(window->name, record->summary.name, sizeof window->name);
    }
    return window;
}

struct window *window_update(struct round_context *context, const struct record *record,
                             struct error *err)
{
    struct window *window = window_of(context, record, err);

    if (!window)
        return NULL;
    list_append(&context->windows, &window->link);
    if (window->relabels != record->relabels || window->learn_after != record->learn_after)
        window->listing.count = 0;
    window->relabels = record->relabels;
    window->learn_after = record->learn_after;
    if (list_arrivals(context->online, window, err))
        return window;
    window_free(window);
    return NULL;
}

struct window *window_copy_recent(const struct window *window, size_t count, int64_t after,
                                  struct error *err)
{
    const struct listing *all = &window->listing;
    struct window *copy = memory_copy(window, sizeof *window, err);

    if (!copy)
        return NULL;
    list_init(&copy->link);
    copy->set = NULL;
    copy->listing =
        (struct listing){memory_new(all->count, sizeof *all->examples, err), 0, all->count};
    if (!copy->listing.examples) {
        free(copy);
        return NULL;
    }
    for (size_t i = 0; i < all->count; i++) {
        if (i >= count || all->examples[i].id > after)
            copy->listing.examples[copy->listing.count++] = all->examples[i];
    }
    return copy;
}

bool window_spread(struct window *window, struct error *err)
{
    forget_set(window);
    return listing_spread(&window->listing, window->listing.count, err);
}

static size_t window_bytes(const struct window *window)
{
    return window->listing.count * sizeof(struct listed_example) +
           (window->set ? reach_set_bytes(window->set) : 0);
}

/* Frees the others, the least recently used first, until all fit. Returns whether they do. */
static bool make_room(struct round_context *context, const struct window *own)
{
    size_t limit = context->online->settings->memory_mb * MIB, total = 0;

    list_for_each (node, &context->windows)
        total += window_bytes(CONTAINER_OF(node, struct window, link));
    list_for_each (node, &context->windows) {
        struct window *other = CONTAINER_OF(node, struct window, link);

        if (total > limit && other != own) {
            total -= window_bytes(other);
            window_free(other);
        }
    }
    return total <= limit;
}

static bool shrink(struct online *online, struct window *window, struct error *err)
{
    size_t most = min_size(loaded_count(window), window->most) * 3 / 4;

    if (most < FEWEST_EXAMPLES) {
        forget_set(window);
        return error_set(err, ERROR_TOO_LARGE, "--round-mb has no room for %d of these programs",
                         FEWEST_EXAMPLES);
    }
    window->most = most;
    log_warning("within --round-mb, the classifier %s learns from %zu examples at a time",
                window->name, most);
    return list_anew(online, window, err);
}

static void unlist(struct listing *listing, size_t index)
{
    struct listed_example *at = &listing->examples[index];

    memmove(at, at + 1, (--listing->count - index) * sizeof *at);
}

/* An example that was evicted, or that the model cannot read, leaves the listing. */
static bool load_next(struct online *online, struct window *window, struct stored_example *stored,
                      struct error *err)
{
    const struct model *model = online->service->model;
    const struct online_example *example = &stored->example;
    struct input_options options = {FORM_CALLS, .max_tokens = model->config.max_tokens,
                                    .call_cache = online->service->call_cache};
    size_t index = loaded_count(window);
    struct listed_example listed = window->listing.examples[index];
    struct input input = {0};
    bool ok = online_fetch(online, listed.id, stored, err);

    if (ok && example->program.data &&
        input_prepare(&input, model->tokenizer, example->program.data, example->program.size,
                      &options, err)) {
        bool by_call = stored->call_label_count == input.call_count;

        ok = reach_set_add(window->set, &input, listed.label, by_call ? example->call_labels : NULL,
                           err);
        if (ok)
            reach_set_weigh(window->set, index, listed.weight);
    } else if (ok && (!example->program.data || err->kind != ERROR_MEMORY)) {
        unlist(&window->listing, index);
    } else {
        ok = false;
    }
    input_release(&input);
    return ok;
}

bool window_load(struct round_context *context, struct window *window, struct error *err)
{
    struct online *online = context->online;
    size_t width = context->vectors ? online->service->model->config.hidden : 0;
    bool is_copy = list_is_empty(&window->link); /* which must not displace its original */
    struct stored_example stored = {0};
    bool ok = true;

    while (ok && (!window->set || loaded_count(window) < window->listing.count)) {
        if (!window->set)
            ok = (window->set = reach_set_new(width, err)) != NULL;
        else if (!is_copy && !make_room(context, window))
            ok = shrink(online, window, err);
        else
            ok = pacer_yield(&context->pacer, err) && load_next(online, window, &stored, err);
    }
    buffer_release(&stored.bytes);
    return ok &&
           (width == 0 || vector_store_fill(context->vectors, window->set, &context->pacer, err));
}
