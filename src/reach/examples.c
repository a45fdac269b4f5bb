#include "syzencoder/reach/examples.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"

#include <string.h>

#define NUMBERS_ARE_DEPTHS                                                                         \
    "numbers are taken for depths, each of which includes those below it; for classes in no "      \
    "order, use --kind pooled, which takes seconds with --layers 0"

bool reach_examples_name(struct reach_examples *e, char *targets, char *labels, struct error *err)
{
    struct labeller *l = &e->labeller;

    l->only_these_labels = true;
    if (targets && labels)
        return error_set(err, ERROR_INVALID, "give --reach or --labels, not both");
    if (!targets_split(&l->targets, targets, err))
        return error_prefix(err, "--reach");
    if (!name_list_split(&l->labels, labels, REACH_MOST_WAYPOINTS + 1, err))
        return error_prefix(err, "--labels");
    return l->labels.count != 1 ||
           error_set(err, ERROR_INVALID, "--labels: a classifier needs two");
}

bool reach_examples_name_like(struct reach_examples *e, const struct classifier_file *classifier,
                              struct error *err)
{
    struct labeller *l = &e->labeller;
    bool ok = true;

    for (; l->labels.count < classifier->head.label_count; l->labels.count++)
        l->labels.names[l->labels.count] = classifier->head.labels[l->labels.count].name;
    for (size_t i = 0; ok && i < classifier->reach.waypoints && classifier->reach.targets[i]; i++)
        ok = targets_add(&l->targets, classifier->reach.targets[i], err);
    return ok;
}

bool reach_examples_add(struct reach_examples *e, const struct input *input,
                        const struct reader_item *item, struct error *err)
{
    struct labeller *l = &e->labeller;
    uint64_t key = hash_bytes(input->program.text.data, input->program.text.size);

    if (!labeller_read(l, item->record, item->coverage, input->call_count, err))
        return false;
    if (!e->spellings[l->depth][0])
        memcpy(e->spellings[l->depth], l->spelling, LABEL_SIZE);
    return label_tally_add(&e->tally, key, l->depth, err) &&
           reach_set_add(e->set, input, l->depth, l->call_depths, err);
}

static bool labels_are_numbers(const struct reach_examples *e)
{
    return e->labeller.labels.count == 0 && strcmp(e->spellings[0], "0") == 0;
}

/* Labels keep the data's spelling. One that the data lacks is spelt like the first. */
bool reach_examples_finish(struct reach_examples *e, struct error *err)
{
    const struct labeller *l = &e->labeller;
    size_t deepest = labeller_waypoints(l);

    for (size_t depth = 0; depth <= deepest; depth++) {
        char *own = e->spellings[depth];

        if (!*own && labels_are_numbers(e))
            snprintf(own, LABEL_SIZE, "%zu", depth);
        if (l->labels.count > 0)
            e->names[depth] = l->labels.names[depth];
        else
            e->names[depth] = *own ? own : depth_name(own, depth, deepest);
    }
    return targets_check_distinct(&l->targets, err) &&
           label_tally_log(&e->tally, e->names, deepest + 1, err);
}

/* Where only the labels say how many waypoints there are, one slip would add some. */
static bool check_strays(const struct reach_examples *e, struct error *err)
{
    const struct labeller *l = &e->labeller;
    bool named = l->targets.list.count > 0 || l->labels.count > 0;

    for (size_t depth = 2; !named && depth <= l->deepest; depth++) {
        size_t own = e->tally.counts[depth];
        size_t all = reach_set_count_reaching(e->set, reach_set_count(e->set), depth);

        if (own > 0 && (all == 1 || (all < REACH_FEWEST_EXAMPLES && !e->tally.counts[depth - 1])))
            return error_set(err, ERROR_INVALID,
                             "the label \"%s\" looks like a slip: it would add waypoints for only "
                             "%zu of the programs. Correct it, or list the labels with --labels",
                             e->names[depth], own);
    }
    return true;
}

bool reach_examples_check(const struct reach_examples *e, struct error *err)
{
    size_t count = reach_set_count(e->set);

    if (!targets_check_reached(&e->labeller.targets, err) || !check_strays(e, err) ||
        !reach_check_counts(e->set, count, err))
        return false;
    for (size_t depth = 2; depth <= labeller_waypoints(&e->labeller); depth++) {
        size_t deep = reach_set_count_reaching(e->set, count, depth);

        if (deep < REACH_FEWEST_TO_VALIDATE)
            log_warning("only %zu positives pass waypoint %zu, too few to learn much of it", deep,
                        depth);
    }
    return true;
}

bool reach_examples_fit(struct reach_model *model, const struct reach_examples *e,
                        struct reach_args args, struct error *err)
{
    const struct labeller *l = &e->labeller;

    args.count = reach_set_count(e->set);
    args.waypoints = labeller_waypoints(l);
    args.targets = l->targets.list.count > 0 ? l->targets.list.names : NULL;
    args.unordered = l->saw_export;
    if (!reach_fit(model, e->set, &args, err))
        return false;

    bool guesses = model->metrics.programs > 0 && !model->beats_guessing;
    if (args.unordered)
        log_warning("a manager's export has no order in time, so the classifier has no metrics and "
                    "skips nothing: evaluate it on later executions, or train on those");
    else if (model->metrics.programs == 0)
        log_warning("too few examples to measure the classifier, which takes %d positives with "
                    "negatives among them: it has no metrics, and skips nothing",
                    REACH_FEWEST_TO_VALIDATE);
    else if (guesses)
        log_warning("on later programs, the classifier does little better than guessing, so it "
                    "skips nothing");
    if (labels_are_numbers(e) && (guesses || args.waypoints > 1))
        log_write(guesses ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, NUMBERS_ARE_DEPTHS);
    return true;
}

json_t *reach_examples_report(const struct reach_examples *e, const struct reach_model *model)
{
    size_t count = reach_set_count(e->set);
    json_t *names = json_array();

    for (size_t depth = 0; depth <= model->waypoints; depth++)
        json_append(&names, json_lossy_string(e->names[depth], strlen(e->names[depth])));
    return json_pack("{sI sI sI so sI sf so}", "programs", (json_int_t)count, "positives",
                     (json_int_t)(count - e->tally.counts[0]), "held_out",
                     (json_int_t)model->metrics.programs, "labels", names, "features",
                     (json_int_t)model->feature_count, "threshold", model->threshold, "metrics",
                     reach_metrics_json(&model->metrics));
}

void reach_examples_release(struct reach_examples *e)
{
    reach_set_free(e->set);
    labeller_release(&e->labeller);
    label_tally_release(&e->tally);
}
