#include "syzencoder/train/dataset.h"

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

struct example_iterator examples_fill_batch(struct example_iterator *rest, struct batch *batch,
                                            size_t most_rows)
{
    struct example_iterator taken = *rest;

    batch_clear(batch);
    for (struct example_iterator ahead = *rest; examples_left(ahead) > 0; *rest = ahead) {
        const struct example *example = examples_next(&ahead);
        size_t rows = min_size(example->count, most_rows);

        if (rows > batch->capacity - batch->tokens)
            break;
        for (size_t i = 0, start = 0, end; start < rows; i++, start = end) {
            end = i < example->break_count ? min_size(example->breaks[i], rows) : rows;
            batch_add(batch, example->ids + start, end - start);
        }
    }
    taken.end = rest->next;
    return taken;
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

bool dataset_take(struct dataset *dataset, struct example *example, struct error *err)
{
    struct example *examples = memory_grow(dataset->examples, &dataset->capacity,
                                           dataset->count + 1, sizeof *examples, err);

    if (!examples)
        return false;
    dataset->examples = examples;
    examples[dataset->count] = *example;
    examples[dataset->count].number = dataset->count;
    dataset->count++;
    example->ids = NULL;
    return true;
}

/* The breaks lie behind the ids, and so count in the hash. */
bool dataset_add_windows(struct dataset *dataset, const struct input_window *windows, size_t count,
                         size_t label, struct error *err)
{
    struct example example = {.label = label, .hash = dataset->seed, .break_count = count - 1};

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
    example.breaks = ids + example.count;

    bool ok = dataset_take(dataset, &example, err);
    free((void *)example.ids);
    return ok;
}

void dataset_release(struct dataset *dataset)
{
    for (size_t i = 0; i < dataset->count; i++)
        free((void *)dataset->examples[i].ids);
    free(dataset->examples);
    *dataset = (struct dataset){0};
}

static bool subset_reserve(struct subset *subset, size_t count, struct error *err)
{
    *subset = (struct subset){memory_new(count, sizeof(struct example *), err), 0};
    return subset->examples != NULL;
}

static struct subset subset_slice(struct subset whole, size_t first, size_t most)
{
    return (struct subset){whole.examples + first, min_size(most, whole.count - first)};
}

static int by_hash(const void *left, const void *right)
{
    const struct example *a = *(const struct example *const *)left;
    const struct example *b = *(const struct example *const *)right;

    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a > b) - (a < b);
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

/*
 * Puts the first example of `sorted` and its copies on one side, and returns how many they are.
 * They are not held out if that would take more than about half of their label.
 */
static size_t place_copies(struct split *split, struct subset sorted, struct tally *tallies)
{
    struct tally *first = &tallies[sorted.examples[0]->label];
    size_t count = 1;

    while (count < sorted.count && sorted.examples[count]->hash == sorted.examples[0]->hash)
        count++;

    bool hold = first->held < first->wanted && first->held + count <= first->total / 2 + 1;
    for (size_t i = 0; i < count; i++) {
        struct tally *tally = &tallies[sorted.examples[i]->label];
        struct subset *side = hold ? &split->validation : &split->training;

        side->examples[side->count++] = sorted.examples[i];
        ++*(hold ? &tally->held : &tally->trained);
    }
    return count;
}

/* Oversamples each label by sqrt(the largest label's examples / its own). */
static void repeat_rare(struct subset *training, const struct tally *tallies)
{
    double owed[HEAD_MOST_CLASSES] = {0};
    size_t largest = 0;

    for (size_t i = 0; i < HEAD_MOST_CLASSES; i++)
        largest = max_size(largest, tallies[i].trained);
    for (size_t i = 0, count = training->count; i < count; i++) {
        const struct example *example = training->examples[i];
        double rarity = (double)largest / (double)tallies[example->label].trained;

        owed[example->label] += fmin(sqrt(rarity), MOST_REPEATS) - 1;
        while (owed[example->label] >= 1) {
            training->examples[training->count++] = example;
            owed[example->label]--;
        }
    }
}

static void divide(struct split *split, struct subset all, double share)
{
    struct tally tallies[HEAD_MOST_CLASSES] = {0};

    for (size_t i = 0; i < all.count; i++)
        tallies[all.examples[i]->label].total++;
    for (size_t i = 0; i < HEAD_MOST_CLASSES; i++)
        tallies[i].wanted = share_of(tallies[i].total, share);
    qsort(all.examples, all.count, sizeof(struct example *), by_hash);
    for (size_t done = 0; done < all.count;)
        done += place_copies(split, subset_slice(all, done, SIZE_MAX), tallies);
    repeat_rare(&split->training, tallies);
}

static bool prepare_shuffling(struct split *split, const struct dataset *dataset, struct error *err)
{
    split->seed = random_branch(dataset->seed, SEED_FOR_SHUFFLING);
    return subset_reserve(&split->shuffled, split->training.count, err);
}

bool split_init(struct split *split, const struct dataset *dataset, double share, struct error *err)
{
    struct subset all;
    bool ok = subset_reserve(&all, dataset->count, err) &&
              subset_reserve(&split->validation, dataset->count, err) &&
              subset_reserve(&split->training, MOST_REPEATS * dataset->count, err);

    for (; ok && all.count < dataset->count; all.count++)
        all.examples[all.count] = &dataset->examples[all.count];
    if (ok)
        divide(split, all, share);
    free(all.examples);
    return ok && prepare_shuffling(split, dataset, err);
}

void split_borrow(struct split *split, const struct dataset *dataset)
{
    struct subset *validation = &split->validation;
    size_t taken[HEAD_MOST_CLASSES] = {0};

    for (size_t i = 0; i < validation->count; i++)
        taken[validation->examples[i]->label] = MOST_BORROWED;
    for (size_t i = 0; i < dataset->count; i++) {
        const struct example *example = &dataset->examples[i];

        if (taken[example->label]++ < MOST_BORROWED) {
            validation->examples[validation->count++] = example;
            split->borrowed++;
        }
    }
}

bool split_init_at(struct split *split, const struct dataset *dataset, size_t first,
                   struct error *err)
{
    if (!subset_reserve(&split->training, first, err) ||
        !subset_reserve(&split->validation, dataset->count - first, err))
        return false;
    for (size_t i = 0; i < dataset->count; i++) {
        struct subset *side = i < first ? &split->training : &split->validation;

        side->examples[side->count++] = &dataset->examples[i];
    }
    return prepare_shuffling(split, dataset, err);
}

void split_release(struct split *split)
{
    free(split->training.examples);
    free(split->validation.examples);
    free(split->shuffled.examples);
    *split = (struct split){0};
}

static void shuffle(struct subset *out, struct subset in, struct random random)
{
    for (out->count = 0; out->count < in.count; out->count++) {
        size_t place = random_below(&random, out->count + 1);

        out->examples[out->count] = out->examples[place];
        out->examples[place] = in.examples[out->count];
    }
}

struct example_iterator split_batch(struct split *split, size_t step, size_t batch)
{
    size_t steps_per_epoch = divide_up(split->training.count, batch);
    size_t epoch = step / steps_per_epoch;

    if (split->shuffled.count == 0 || split->epoch != epoch)
        shuffle(&split->shuffled, split->training,
                (struct random){random_branch(split->seed, epoch)});
    split->epoch = epoch;
    return subset_examples(subset_slice(split->shuffled, step % steps_per_epoch * batch, batch));
}
