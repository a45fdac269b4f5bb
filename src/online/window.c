#include "window.h"

#include "gate.h"

#include "syzencoder/base/log.h"

#include <stdio.h>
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
    list_remove(&window->link);
    forget_set(window);
    free(window->listing.examples);
    free(window);
}

static size_t loaded_count(const struct window *window)
{
    return window->set ? reach_set_count(window->set) : 0;
}

/* A window slides by being made anew, so it may grow a little first. */
static size_t largest_count(const struct window *window)
{
    return window->most + window->most / 4;
}

/*
 * If not all examples fit, a quarter of the room is for positives that are older than the rest.
 * They are spread over the first half, since a fit is validated in order and needs both labels.
 */
static bool list_anew(struct online *online, struct window *window, struct error *err)
{
    struct store_filter all = {.most = largest_count(window) + 1};
    struct listing *listing = &window->listing;
    size_t quarter = window->most / 4;

    forget_set(window);
    listing->count = 0;
    if (!online_list(online, window->classifier, all, listing, err))
        return false;
    if (listing->count < all.most)
        return true;

    int64_t first = listing->examples[listing->count - 3 * quarter].id;
    struct store_filter older = {quarter, .before = first, .least_label = 1};
    struct store_filter newer = {window->most, .after = first - 1};
    listing->count = 0;
    return online_list(online, window->classifier, older, listing, err) &&
           online_list(online, window->classifier, newer, listing, err) &&
           listing_spread(listing, listing->count / 2, err);
}

static bool list_arrivals(struct online *online, struct window *window, struct error *err)
{
    struct store_filter filter = {.most = largest_count(window) + 1};
    struct listing *listing = &window->listing;

    for (size_t i = 0; i < listing->count; i++) {
        if (listing->examples[i].id > filter.after)
            filter.after = listing->examples[i].id;
    }
    return online_list(online, window->classifier, filter, listing, err) &&
           (listing->count < filter.most || list_anew(online, window, err));
}

static int by_id(const void *left, const void *right)
{
    const struct listed_example *a = left, *b = right;

    return (a->id > b->id) - (a->id < b->id);
}

static bool raise_labels(struct online *online, struct window *window, struct error *err)
{
    struct store_filter filter = {largest_count(window), .only_raised = true};
    struct stored_example stored = {0};
    struct listing raised = {0};
    bool ok = online_list(online, window->classifier, filter, &raised, err);

    for (size_t i = 0; ok && raised.count > 0 && i < window->listing.count; i++) {
        struct listed_example *own = &window->listing.examples[i];
        const struct listed_example *now =
            bsearch(own, raised.examples, raised.count, sizeof *own, by_id);

        if (!now || now->label == own->label)
            continue;
        *own = *now;
        if (i < loaded_count(window) && (ok = online_fetch(online, own->id, &stored, err)))
            reach_set_raise(window->set, i, own->label, stored.example.call_labels);
    }
    buffer_release(&stored.bytes);
    free(raised.examples);
    return ok;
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
    if (list_arrivals(context->online, window, err) && raise_labels(context->online, window, err))
        return window;
    window_free(window);
    return NULL;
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

/* What the store has dropped, or the model cannot read, leaves the listing. */
static bool load_next(struct online *online, struct window *window, struct stored_example *stored,
                      struct error *err)
{
    const struct model *model = online->service->model;
    const struct online_example *example = &stored->example;
    struct input_options options = {FORM_CALLS, .max_tokens = model->config.max_tokens};
    size_t index = loaded_count(window);
    struct input input = {0};
    bool ok = online_fetch(online, window->listing.examples[index].id, stored, err);

    if (ok && example->program.data &&
        input_prepare(&input, model->tokenizer, example->program.data, example->program.size,
                      &options, err)) {
        bool by_call = stored->call_label_count == input.call_count;

        ok = reach_set_add(window->set, &input, window->listing.examples[index].label,
                           by_call ? example->call_labels : NULL, err);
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
    struct stored_example stored = {0};
    bool ok = true;

    while (ok && (!window->set || loaded_count(window) < window->listing.count)) {
        if (!window->set)
            ok = (window->set = reach_set_new(width, err)) != NULL;
        else if (!make_room(context, window))
            ok = shrink(online, window, err);
        else
            ok = pacer_yield(&context->pacer, err) && load_next(online, window, &stored, err);
    }
    buffer_release(&stored.bytes);
    return ok &&
           (width == 0 || vector_store_fill(context->vectors, window->set, &context->pacer, err));
}
