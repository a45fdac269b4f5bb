/* Examples as token ids, their labels, and their split into training and validation subsets. */
#pragma once

#include "syzencoder/base/progress.h"
#include "syzencoder/encoder/encoder.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/input/input.h"
#include "syzencoder/model/classifier.h"

/* Branches of a run's seed. */
enum { SEED_FOR_SHUFFLING = 1, SEED_FOR_STEPS };

struct example {
    const uint32_t *ids; /* [count] */
    size_t count;
    size_t label;
    uint64_t hash; /* of the ids and a seed: decides its masks and its side of a split */
    size_t number; /* in its dataset, from 0 */

    /* Where further sequences start in `ids`, if the encoder is to read it in parts. */
    const uint32_t *breaks;
    size_t break_count;
};

static inline size_t example_sequences(const struct example *example)
{
    return example->break_count + 1;
}

/* The examples from `next` to `end` of a dataset or a subset. A copy of it iterates on its own. */
struct example_iterator {
    const struct example *all;     /* a dataset's */
    const struct example **chosen; /* or else a subset's */
    size_t next, end;
};

static inline size_t examples_left(struct example_iterator examples)
{
    return examples.end - examples.next;
}

/* NULL after the last. */
static inline const struct example *examples_next(struct example_iterator *examples)
{
    if (examples->next == examples->end)
        return NULL;
    return examples->chosen ? examples->chosen[examples->next++] : &examples->all[examples->next++];
}

/* Refills `batch` with as many of `*rest` as fit, each cut to `most_rows`, and returns those. */
struct example_iterator examples_fill_batch(struct example_iterator *rest, struct batch *batch,
                                            size_t most_rows);

/* out[width] = the mean of those sequences' mean states. It needs room for a second such row. */
void examples_pool(float *out, const struct batch *batch, const float *states,
                   struct span sequences, size_t width);

/* The labels of a classifier in training. A zeroed struct is empty. */
struct labels {
    struct label *list;
    size_t count, capacity;
    size_t class_count;
    size_t inherited; /* how many are an earlier classifier's */
    bool closed;      /* a new one is an error */
};

bool labels_inherit(struct labels *labels, const struct head *head, struct error *err);
void labels_release(struct labels *labels);

/* Finds or adds the label of an item. A new one that looks like another new one is refused. */
bool labels_read(struct labels *labels, size_t *index, const struct reader_item *item,
                 struct error *err);

/* A zeroed struct is empty. */
struct dataset {
    uint64_t seed; /* of the examples' hashes */
    struct example *examples;
    size_t count, capacity;
};

/* Copies the ids of one example, whose windows must fit in a pass. Earlier examples may move. */
bool dataset_add_windows(struct dataset *dataset, const struct input_window *windows, size_t count,
                         size_t label, struct error *err);

/* Moves an example's ids from another dataset. It gets a new number. */
bool dataset_take(struct dataset *dataset, struct example *example, struct error *err);

void dataset_release(struct dataset *dataset);

static inline struct example_iterator dataset_examples(const struct dataset *dataset)
{
    return (struct example_iterator){.all = dataset->examples, .end = dataset->count};
}

/* Sorts the labels that are not inherited, numbers by value, and relabels the examples to match. */
void labels_sort(struct labels *labels, struct dataset *dataset);

struct subset {
    const struct example **examples;
    size_t count;
};

static inline struct example_iterator subset_examples(struct subset subset)
{
    return (struct example_iterator){.chosen = subset.examples, .end = subset.count};
}

/* A zeroed struct is empty. */
struct split {
    struct subset training, validation;
    size_t borrowed;        /* the last of `validation`, which are trained on too */
    struct subset shuffled; /* the training examples in the order of `epoch` */
    size_t epoch;
    uint64_t seed;
};

/*
 * Holds out that share of each label, by hash: so copies of a program stay on one side, and nearly
 * all programs stay on theirs as the data grows. Examples of rare labels are repeated in training.
 */
bool split_init(struct split *split, const struct dataset *dataset, double share,
                struct error *err);

/*
 * After split_init(): validates each label that has nothing held out on its training examples, or
 * else the weights that never predict it would be the best.
 */
void split_borrow(struct split *split, const struct dataset *dataset);

/* Holds out the examples from `first` on. */
bool split_init_at(struct split *split, const struct dataset *dataset, size_t first,
                   struct error *err);

void split_release(struct split *split);

/* The examples of a step, which last until the next call. Each epoch is shuffled anew. */
struct example_iterator split_batch(struct split *split, size_t step, size_t batch);
