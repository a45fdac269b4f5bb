#include "selection.h"

#include "syzencoder/base/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEWEST_TO_SPARE_ONE = 5,
    MOST_REPEATS = 8, /* SyzPilot's */
};

static bool reserve(struct selection *selection, size_t count, struct error *err)
{
    *selection = (struct selection){memory_new(count, sizeof(struct example *), err), 0};
    return selection->examples != NULL;
}

bool selection_of_all(struct selection *out, const struct dataset *dataset, struct error *err)
{
    if (!reserve(out, dataset->count, err))
        return false;
    for (; out->count < dataset->count; out->count++)
        out->examples[out->count] = &dataset->examples[out->count];
    return true;
}

static struct selection fill(struct selection *rest, struct batch *batch, size_t most_rows)
{
    struct selection taken = {rest->examples, 0};

    batch_clear(batch);
    for (; taken.count < rest->count; taken.count++) {
        const struct example *example = rest->examples[taken.count];
        size_t rows = min_size(example->count, most_rows);

        if (rows > batch->capacity - batch->tokens)
            break;
        batch_add(batch, example->ids, rows);
    }
    *rest = selection_slice(*rest, taken.count, SIZE_MAX);
    return taken;
}

struct selection selection_fill(struct selection *rest, struct batch *batch)
{
    return fill(rest, batch, SIZE_MAX);
}

struct selection selection_fill_pooled(struct selection *rest, struct batch *batch)
{
    return fill(rest, batch, 1);
}

static int by_hash(const void *left, const void *right)
{
    const struct example *a = *(const struct example *const *)left;
    const struct example *b = *(const struct example *const *)right;

    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    return (a > b) - (a < b);
}

struct tally {
    size_t total, wanted, held, trained;
};

static size_t share_of(size_t total, double share)
{
    size_t rounded = (size_t)lround((double)total * share);

    return total < FEWEST_TO_SPARE_ONE || share == 0 ? 0 : max_size(rounded, 1);
}

/* The copies that start `sorted` go together, unless that leaves a label none to learn from. */
static size_t place_copies(struct split *split, struct selection sorted, struct tally *tallies)
{
    struct tally *first = &tallies[sorted.examples[0]->label];
    size_t count = 1;

    while (count < sorted.count && sorted.examples[count]->hash == sorted.examples[0]->hash)
        count++;

    bool hold = first->held < first->wanted && first->held + count <= first->total / 2 + 1;
    for (size_t i = 0; i < count; i++) {
        struct tally *tally = &tallies[sorted.examples[i]->label];
        struct selection *side = hold ? &split->validation : &split->training;

        side->examples[side->count++] = sorted.examples[i];
        ++*(hold ? &tally->held : &tally->trained);
    }
    return count;
}

/* Each label's examples come the square root of its rarity times, so the largest's come once. */
static void repeat_rare(struct selection *training, const struct tally *tallies)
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

static void divide(struct split *split, struct selection all, double share)
{
    struct tally tallies[HEAD_MOST_CLASSES] = {0};

    for (size_t i = 0; i < all.count; i++)
        tallies[all.examples[i]->label].total++;
    for (size_t i = 0; i < HEAD_MOST_CLASSES; i++)
        tallies[i].wanted = share_of(tallies[i].total, share);
    qsort(all.examples, all.count, sizeof(struct example *), by_hash);
    for (size_t done = 0; done < all.count;)
        done += place_copies(split, selection_slice(all, done, SIZE_MAX), tallies);
    repeat_rare(&split->training, tallies);
}

bool split_init(struct split *split, const struct dataset *dataset, double share, struct error *err)
{
    struct selection all;
    bool ok = selection_of_all(&all, dataset, err) &&
              reserve(&split->validation, dataset->count, err) &&
              reserve(&split->training, MOST_REPEATS * dataset->count, err);

    if (ok)
        divide(split, all, share);
    free(all.examples);
    return ok && reserve(&split->shuffled, split->training.count, err);
}

void split_release(struct split *split)
{
    free(split->training.examples);
    free(split->validation.examples);
    free(split->shuffled.examples);
    *split = (struct split){0};
}

static void shuffle(struct selection *out, struct selection in, struct random random)
{
    for (out->count = 0; out->count < in.count; out->count++) {
        size_t place = random_below(&random, out->count + 1);

        out->examples[out->count] = out->examples[place];
        out->examples[place] = in.examples[out->count];
    }
}

struct selection split_batch(struct split *split, size_t step, size_t batch, uint64_t seed)
{
    size_t steps_per_epoch = divide_up(split->training.count, batch);
    size_t epoch = step / steps_per_epoch;

    if (split->shuffled.count == 0 || split->epoch != epoch)
        shuffle(&split->shuffled, split->training, (struct random){random_branch(seed, epoch)});
    split->epoch = epoch;
    return selection_slice(split->shuffled, step % steps_per_epoch * batch, batch);
}
