/* What a candidate, or the version that serves, says of the examples that it is tested on. */
#include "turn.h"

#include "syzencoder/reach/labels.h"

#include <stdlib.h>

static int oldest_first(const void *left, const void *right)
{
    const struct test *a = left, *b = right;

    return (a->example.id > b->example.id) - (a->example.id < b->example.id);
}

bool tests_choose(struct turn *turn, const struct window *window, size_t start,
                  const struct holdout_rule *rule, struct error *err)
{
    const struct listing *listing = &window->listing;

    free(turn->tests);
    free(turn->outcomes);
    turn->tests = memory_new(listing->count - start, sizeof *turn->tests, err);
    turn->outcomes = memory_new(listing->count - start, sizeof *turn->outcomes, err);
    if (!turn->tests || !turn->outcomes)
        return false;
    turn->test_count = 0;
    for (size_t i = start; i < listing->count; i++) {
        struct test test = {listing->examples[i], listing->count - i};

        test.example.weight = (float)holdout_weight(rule, test.example);
        if (test.example.weight > 0)
            turn->tests[turn->test_count++] = test;
    }
    qsort(turn->tests, turn->test_count, sizeof *turn->tests, oldest_first);
    return true;
}

bool tests_run_model(struct turn *turn, const struct window *window,
                     const struct reach_model *model, struct error *err)
{
    size_t count = window->listing.count, longest = 0;

    for (size_t i = 0; i < turn->test_count; i++)
        longest = max_size(longest, turn->tests[i].from_end);

    struct reach_outcome *all =
        reach_set_judge(window->set, model, (struct span){count - longest, count}, NULL, err);
    if (!all)
        return false;
    for (size_t i = 0; i < turn->test_count; i++) {
        turn->outcomes[i] = all[longest - turn->tests[i].from_end];
        turn->outcomes[i].weight = turn->tests[i].example.weight;
    }
    turn->outcome_count = turn->test_count;
    free(all);
    return true;
}

/* The index of its label for programs that reach nothing, or else the count of labels. */
static size_t find_negative_label(const struct classifier *classifier)
{
    size_t index = 0, depth;

    while (!is_reach(classifier) && index < classifier->label_count &&
           !(depth_parse(classifier->labels[index].name, 1, &depth) && depth == 0))
        index++;
    return index;
}

/* `skip` is what it would be without a suspension. */
static struct reach_outcome outcome_of_query(const struct classifier *classifier,
                                             const struct query_result *result, size_t negative,
                                             struct listed_example example)
{
    const struct reach_model *model = &classifier->file->reach;
    double chance = 1 - result->probabilities[negative];
    double likelihood = example.label > 0 ? chance : result->probabilities[negative];

    if (is_reach(classifier))
        likelihood = result->probabilities[min_size(example.label, model->waypoints)];
    return (struct reach_outcome){
        .weight = example.weight,
        .chance = chance,
        .likelihood = likelihood,
        .positive = example.label > 0,
        .predicted = result->label != negative,
        .skip = result->skip || (classifier->skip_suspended && chance < model->threshold),
    };
}

/* One whose labels say nothing of reach has no outcomes. */
static bool test_by_queries(struct turn *turn, struct error *err)
{
    const struct query_options options = {.classifier = turn->serving};
    size_t negative = find_negative_label(turn->serving);
    struct stored_example stored = {0};
    bool ok = true;

    turn->outcome_count = 0;
    for (size_t i = 0; ok && negative < turn->serving->label_count && i < turn->test_count; i++) {
        struct listed_example example = turn->tests[i].example;
        struct query *query = NULL;

        ok = online_fetch(turn->online, example.id, &stored, err) &&
             (!stored.example.program.data ||
              pacer_ask(&turn->context->pacer, &query, QUERY_CLASSIFY, &options,
                        stored.example.program, err));
        if (query)
            turn->outcomes[turn->outcome_count++] =
                outcome_of_query(turn->serving, query->results, negative, example);
        query_free(query);
    }
    buffer_release(&stored.bytes);
    return ok;
}

bool tests_can_use_set(const struct turn *turn)
{
    return is_reach(turn->serving) &&
           (turn->serving->file->reach.width == 0 || turn->context->vectors);
}

bool tests_run_serving(struct turn *turn, struct error *err)
{
    return tests_can_use_set(turn)
               ? tests_run_model(turn, turn->window, &turn->serving->file->reach, err)
               : test_by_queries(turn, err);
}
