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
    uint32_t *ids; /* [count], and then where each further sequence starts in them */
    size_t count;
    size_t label;
    uint64_t hash;      /* of the ids and a seed: decides its masks and its side of a split */
    size_t number;      /* in its dataset, from 0 */
    size_t break_count; /* 0 unless the encoder is to read it in parts */
};

static inline size_t example_sequences(const struct example *example)
{
    return example->break_count + 1;
}

/* Only a dataset's own list owns the ids. */
struct examples {
    struct example *list;
    size_t count;
};

/* Those from `first` on, up to `most` of them. */
static inline struct examples examples_slice(struct examples whole, size_t first, size_t most)
{
    return (struct examples){whole.list + first, min_size(most, whole.count - first)};
}

/* Refills `batch` with as many from `first` on as fit, each cut to `most_rows`. Returns those. */
struct examples examples_fill_batch(struct examples examples, size_t first, struct batch *batch,
                                    size_t most_rows);

/* By hash, so that copies lie together, in the order that they came. */
void examples_sort(struct examples examples);

/* The one at `first` and its copies, after that. */
struct examples examples_copies(struct examples sorted, size_t first);

/* out[width] = the mean of those sequences' mean states. It needs room for a second such row. */
void examples_pool(float *out, const struct batch *batch, const float *states,
                   struct span sequences, size_t width);

/* The labels of a classifier in training. A zeroed struct is empty. */
struct labels {
    struct label list[HEAD_MOST_CLASSES];
    size_t count, class_count;
    size_t own_classes[HEAD_MOST_CLASSES]; /* by label: the one class of a new one */
    size_t inherited;                      /* how many are an earlier classifier's */
    bool closed;                           /* a new one is an error */
};

/* `head` must outlive them. */
void labels_inherit(struct labels *labels, const struct head *head);
void labels_release(struct labels *labels);

/* Finds or adds the label of an item. A new one that looks like another new one is refused. */
bool labels_read(struct labels *labels, size_t *index, const struct reader_item *item,
                 struct error *err);

/* A zeroed struct is empty. */
struct dataset {
    uint64_t seed; /* of the examples' hashes */
    struct examples examples;
    size_t capacity;
};

/* Copies the ids of one example, whose windows must fit in a pass. Earlier examples may move. */
bool dataset_add_windows(struct dataset *dataset, const struct input_window *windows, size_t count,
                         size_t label, struct error *err);

void dataset_release(struct dataset *dataset);

/* Sorts the labels that are not inherited, numbers by value, and relabels the examples to match. */
void labels_sort(struct labels *labels, struct dataset *dataset);

/* A zeroed struct is empty. */
struct split {
    struct examples training, validation;
    size_t borrowed;          /* the last of `validation`, which are trained on too */
    struct examples shuffled; /* the training examples in the order of the latest epoch */
    size_t epochs;            /* up to and including that one; 0 before any */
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
struct examples split_batch(struct split *split, uint64_t seed, size_t step, size_t batch);
