#include "dataset.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_TO_HOLD_OUT_ONE = 5,
    MOST_REPEATS = 8,    /* SyzPilot's */
    MOST_BORROWED = 256, /* of one label */
};

struct examples examples_fill_batch(struct examples examples, size_t first, struct batch *batch,
                                    size_t most_rows)
{
    size_t taken = 0;

    batch_clear(batch);
    for (; first + taken < examples.count; taken++) {
        const struct example *example = &examples.list[first + taken];
        const uint32_t *breaks = example->ids + example->count;
        size_t rows = min_size(example->count, most_rows);

        if (rows > batch->capacity - batch->tokens)
            break;
        for (size_t i = 0, start = 0, end; start < rows; i++, start = end) {
            end = i < example->break_count ? min_size(breaks[i], rows) : rows;
            batch_add(batch, example->ids + start, end - start);
        }
    }
    return examples_slice(examples, first, taken);
}

static int by_hash(const void *left, const void *right)
{
    const struct example *a = left, *b = right;

    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

void examples_sort(struct examples examples)
{
    qsort(examples.list, examples.count, sizeof *examples.list, by_hash);
}

struct examples examples_copies(struct examples sorted, size_t first)
{
    size_t end = first + 1;

    while (end < sorted.count && sorted.list[end].hash == sorted.list[first].hash)
        end++;
    return examples_slice(sorted, first, end - first);
}

void examples_pool(float *out, const struct batch *batch, const float *states,
                   struct span sequences, size_t width)
{
    float *mean = out + width;

    memset(out, 0, width * sizeof *out);
    for (size_t i = sequences.start; i < sequences.end; i++) {
        struct span rows = batch->sequences[i];

        floats_mean(mean, states + rows.start * width, span_length(rows), width);
        for (size_t k = 0; k < width; k++)
            out[k] += mean[k] / (float)span_length(sequences);
    }
}

/* The breaks lie behind the ids, and so count in the hash. */
bool dataset_add_windows(struct dataset *dataset, const struct input_window *windows, size_t count,
                         size_t label, struct error *err)
{
    struct examples *all = &dataset->examples;
    struct example *list =
        memory_grow(all->list, &dataset->capacity, all->count + 1, sizeof *list, err);
    struct example example = {.label = label, dataset->seed, all->count, .break_count = count - 1};

    if (!list)
        return false;
    all->list = list;
    for (size_t i = 0; i < count; i++)
        example.count += windows[i].count;

    uint32_t *ids = memory_new(example.count + example.break_count, sizeof *ids, err);
    if (!ids)
        return false;
    for (size_t i = 0, at = 0; i < count; at += windows[i++].count) {
        memcpy(ids + at, windows[i].ids, windows[i].count * sizeof *ids);
        if (i > 0)
            ids[example.count + i - 1] = (uint32_t)at;
    }
    for (size_t i = 0; i < example.count + example.break_count; i++)
        example.hash = random_branch(example.hash, ids[i]);
    example.ids = ids;
    list[all->count++] = example;
    return true;
}

void dataset_release(struct dataset *dataset)
{
    for (size_t i = 0; i < dataset->examples.count; i++)
        free(dataset->examples.list[i].ids);
    free(dataset->examples.list);
    *dataset = (struct dataset){0};
}

/* One label's examples: all, how many to hold out, and how many are on each side so far. */
struct tally {
    size_t total, wanted, held, trained;
};

static size_t share_of(size_t total, double share)
{
    size_t rounded = (size_t)lround((double)total * share);

    return total < FEWEST_TO_HOLD_OUT_ONE || share == 0 ? 0 : max_size(rounded, 1);
}

/* They are not held out if that would take more than about half of their label. */
static void place_copies(struct split *split, struct examples copies, struct tally *tallies)
{
    struct tally *first = &tallies[copies.list[0].label];
    bool hold = first->held < first->wanted && first->held + copies.count <= first->total / 2 + 1;
    struct examples *side = hold ? &split->validation : &split->training;

    for (size_t i = 0; i < copies.count; i++) {
        struct tally *tally = &tallies[copies.list[i].label];

        side->list[side->count++] = copies.list[i];
        ++*(hold ? &tally->held : &tally->trained);
    }
}

/* Oversamples each label by sqrt(the largest label's examples / its own). */
static void repeat_rare(struct examples *training, const struct tally *tallies)
{
    double owed[HEAD_MOST_CLASSES] = {0};
    size_t largest = 0;

    for (size_t i = 0; i < HEAD_MOST_CLASSES; i++)
        largest = max_size(largest, tallies[i].trained);
    for (size_t i = 0, count = training->count; i < count; i++) {
        const struct example *example = &training->list[i];
        double rarity = (double)largest / (double)tallies[example->label].trained;

        owed[example->label] += fmin(sqrt(rarity), MOST_REPEATS) - 1;
        while (owed[example->label] >= 1) {
            training->list[training->count++] = *example;
            owed[example->label]--;
        }
    }
}

static void divide(struct split *split, struct examples all, double share)
{
    struct tally tallies[HEAD_MOST_CLASSES] = {0};

    for (size_t i = 0; i < all.count; i++)
        tallies[all.list[i].label].total++;
    for (size_t i = 0; i < HEAD_MOST_CLASSES; i++)
        tallies[i].wanted = share_of(tallies[i].total, share);
    examples_sort(all);
    for (size_t done = 0; done < all.count;) {
        struct examples copies = examples_copies(all, done);

        place_copies(split, copies, tallies);
        done += copies.count;
    }
    repeat_rare(&split->training, tallies);
}

static bool copy_examples(struct examples *copy, struct examples examples, struct error *err)
{
    copy->list = memory_copy(examples.list, examples.count * sizeof *examples.list, err);
    copy->count = examples.count;
    return copy->list != NULL;
}

bool split_init(struct split *split, const struct dataset *dataset, double share, struct error *err)
{
    struct examples all;
    bool ok = copy_examples(&all, dataset->examples, err);

    split->validation.list = memory_new(all.count, sizeof *all.list, err);
    split->training.list = memory_new(MOST_REPEATS * all.count, sizeof *all.list, err);
    ok = ok && split->validation.list && split->training.list;
    if (ok)
        divide(split, all, share);
    free(all.list);
    return ok && copy_examples(&split->shuffled, split->training, err);
}

void split_borrow(struct split *split, const struct dataset *dataset)
{
    struct examples *validation = &split->validation;
    size_t taken[HEAD_MOST_CLASSES] = {0};

    for (size_t i = 0; i < validation->count; i++)
        taken[validation->list[i].label] = MOST_BORROWED;
    for (size_t i = 0; i < dataset->examples.count; i++) {
        const struct example *example = &dataset->examples.list[i];

        if (taken[example->label]++ < MOST_BORROWED) {
            validation->list[validation->count++] = *example;
            split->borrowed++;
        }
    }
}

bool split_init_at(struct split *split, const struct dataset *dataset, size_t first,
                   struct error *err)
{
    return copy_examples(&split->training, examples_slice(dataset->examples, 0, first), err) &&
           copy_examples(&split->validation, examples_slice(dataset->examples, first, SIZE_MAX),
                         err) &&
           copy_examples(&split->shuffled, split->training, err);
}

void split_release(struct split *split)
{
    free(split->training.list);
    free(split->validation.list);
    free(split->shuffled.list);
    *split = (struct split){0};
}

struct examples split_batch(struct split *split, uint64_t seed, size_t step, size_t batch)
{
    size_t steps_per_epoch = divide_up(split->training.count, batch);
    size_t epoch = step / steps_per_epoch;
    struct random random = {random_branch(random_branch(seed, SEED_FOR_SHUFFLING), epoch)};
    struct example *shuffled = split->shuffled.list;

    for (size_t i = 0; split->epochs != epoch + 1 && i < split->training.count; i++) {
        size_t place = random_below(&random, i + 1);

        shuffled[i] = shuffled[place];
        shuffled[place] = split->training.list[i];
    }
    split->epochs = epoch + 1;
    return examples_slice(split->shuffled, step % steps_per_epoch * batch, batch);
}
