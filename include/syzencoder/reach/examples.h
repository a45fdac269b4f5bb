/* From programs with their coverage or labels, oldest first, to a fitted reach classifier. */
#pragma once

#include "syzencoder/formats/reader.h"
#include "syzencoder/reach/fit.h"
#include "syzencoder/reach/labels.h"
#include "syzencoder/reach/tally.h"

/* A zeroed struct is empty. The caller makes the set, and gives it its vectors. */
struct reach_examples {
    struct reach_set *set;
    struct labeller labeller;
    struct label_tally tally;
    const char
        *names[REACH_MOST_WAYPOINTS + 1]; /* of the labels, from reach_examples_finish() on */
    char spellings[REACH_MOST_WAYPOINTS + 1][LABEL_SIZE]; /* each label as it first came */
};

/* Takes --reach and --labels, either of which may be NULL, and cuts them up in place. */
bool reach_examples_name(struct reach_examples *examples, char *targets, char *labels,
                         struct error *err);

/* Takes a classifier's targets and labels instead. */
bool reach_examples_name_like(struct reach_examples *examples,
                              const struct classifier_file *classifier, struct error *err);

/* `input` is the item's program in FORM_CALLS. */
bool reach_examples_add(struct reach_examples *examples, const struct input *input,
                        const struct reader_item *item, struct error *err);

/* After the last: names the labels, and logs their counts. */
bool reach_examples_finish(struct reach_examples *examples, struct error *err);

/* Fails if they are not fit to learn from. It needs no vector. */
bool reach_examples_check(const struct reach_examples *examples, struct error *err);

/* reach_fit() on them all. It sets the arguments that follow from them, and logs any doubts. */
bool reach_examples_fit(struct reach_model *model, const struct reach_examples *examples,
                        struct reach_args args, struct error *err);

/* A new object, or NULL. */
json_t *reach_examples_report(const struct reach_examples *examples,
                              const struct reach_model *model);

void reach_examples_release(struct reach_examples *examples);
