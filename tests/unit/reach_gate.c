/* The rules of learning from a stream, and the metrics under them. */
#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/reach/gate.h"

enum { MOST = 4000 };

static struct error err;
static struct reach_outcome outcomes[MOST];
static size_t outcome_count;
static struct listed_example examples[MOST];
static struct listing listing = {examples, 0, MOST};

static void say(size_t times, double chance, bool positive, double weight)
{
    while (times-- > 0)
        outcomes[outcome_count++] = (struct reach_outcome){
            weight, chance, positive ? chance : 1 - chance, positive, chance > 0.5, chance < 0.1};
}

/* Runs of nine negatives and a positive, all told apart. */
static void say_rightly(size_t positives)
{
    while (positives-- > 0) {
        say(9, 0.01, false, 1);
        say(1, 0.99, true, 1);
    }
}

/* One in `every` is positive, or with 0 none is. Ids start at 1. */
static void list(size_t count, size_t every)
{
    for (size_t i = 1; i <= count; i++, listing.count++)
        examples[listing.count] = (struct listed_example){(int64_t)listing.count + 1, 1,
                                                          .label = every && i % every == 0};
}

START_TEST(metrics_are_weighted_and_ties_count_together)
{
    say(1, 0.05, true, 10);
    say(1, 0.9, true, 1);
    say(1, 0.6, false, 1);
    say(1, 0.6, true, 1);
    say(2, 0.01, false, 10);

    struct reach_metrics metrics = reach_metrics_of(outcomes, outcome_count);
    ck_assert_uint_eq(metrics.programs, 6);
    ck_assert_uint_eq(metrics.positives, 3);
    ck_assert_double_eq_tol(metrics.average_precision, (1 + 2.0 / 3 + 10 * 12.0 / 13) / 12, 1e-12);
    ck_assert_double_eq_tol(metrics.precision, 2.0 / 3, 1e-12);
    ck_assert_double_eq_tol(metrics.recall, 2.0 / 12, 1e-12);
    ck_assert_double_eq_tol(metrics.skip_share, 30.0 / 33, 1e-12);
    ck_assert_double_eq_tol(metrics.skip_recall, 2.0 / 12, 1e-12);
    ck_assert_double_eq_tol(reach_base_rate(outcomes, outcome_count), 12.0 / 33, 1e-12);
}

/* Luck ranks 3 positives above 6 negatives once in 84 tries, and 10 above 90 once in 10^13. */
START_TEST(a_perfect_ranking_beats_guessing_only_with_enough_examples)
{
    say(3, 0.9, true, 1000);
    say(6, 0.1, false, 1000);
    ck_assert(!reach_beats_guessing(outcomes, outcome_count));
    outcome_count = 0;
    say_rightly(10);
    ck_assert(reach_beats_guessing(outcomes, outcome_count));
}

START_TEST(noise_never_beats_guessing)
{
    struct random random = {7};

    for (size_t round = 0; round < 300; round++) {
        outcome_count = 0;
        for (size_t i = 0; i < 60; i++)
            say(1, random_unit(&random), i < 6, 1);
        ck_assert(!reach_beats_guessing(outcomes, outcome_count));
    }
}

START_TEST(the_holdout_is_the_newest_ten_positives_that_the_predecessor_has_not_seen)
{
    struct holdout_rule rule = {0};
    size_t start;

    list(1000, 20);
    assert_ok(holdout_find(&start, &listing, &rule, &err));
    ck_assert_uint_eq(start, 819);
    rule.seen_through = 880;
    assert_ok(holdout_find(&start, &listing, &rule, &err));
    ck_assert_uint_eq(start, 880);
    rule.seen_through = 920;
    assert_fails(holdout_find(&start, &listing, &rule, &err), ERROR_INVALID, "4 positives");
    ck_assert(!holdout_needs_spreading(&listing, &rule));
}

START_TEST(examples_sorted_by_label_are_spread)
{
    struct holdout_rule rule = {0};

    list(50, 1);
    list(450, 0);
    ck_assert(holdout_needs_spreading(&listing, &rule));
    assert_ok(listing_spread(&listing, listing.count, &err));
    ck_assert(!holdout_needs_spreading(&listing, &rule));
    for (size_t i = 0; i < listing.count; i++)
        ck_assert_int_eq(examples[i].id, i % 10 == 9 ? i / 10 + 1 : 51 + i - i / 10);
}

START_TEST(an_explored_positive_lowers_the_recall_of_the_next_hundred)
{
    list(1000, 5);
    ck_assert_double_eq(listing_recall(&listing), 1);
    examples[998].weight = examples[999].weight = 10;
    list(495, 5);
    ck_assert_double_eq_tol(listing_recall(&listing), 99.0 / 109, 1e-12);
    list(5, 5);
    ck_assert_double_eq(listing_recall(&listing), 1);
}

START_TEST(a_sample_weighs_as_much_as_what_it_stands_for)
{
    struct holdout_rule rule = {0};
    double weights[2] = {0};
    size_t sampled = 0;

    list(3030, 101);
    holdout_sample(&rule, &listing, 0);
    for (size_t i = 0; i < listing.count; i++) {
        weights[examples[i].label] += holdout_weight(&rule, examples[i]);
        sampled += holdout_weight(&rule, examples[i]) > 0;
    }
    ck_assert_uint_lt(sampled, 400);
    ck_assert_double_eq_tol(weights[0], 3000, 500);
    ck_assert_double_eq(weights[1], 30);
    examples[100].old = true;
    ck_assert_double_eq(holdout_weight(&rule, examples[100]), 0);
}

static const struct {
    double average_precision, loss;
    bool beats_guessing, same_labels, passes;
} candidates[] = {
    {0.79, 0.22, true, true, true},   {0.77, 0.10, true, true, false},
    {0.90, 0.23, true, true, false},  {0.90, 0.23, true, false, true},
    {0.90, 0.10, false, true, false},
};

START_TEST(a_candidate_wins_a_near_tie_and_no_more)
{
    struct gate_score old = {{100, 10, 0.8, .loss = 0.2}, 0.1, true};
    struct gate_score own = {
        {100, 10, candidates[_i].average_precision, .loss = candidates[_i].loss},
        0.1,
        candidates[_i].beats_guessing};
    char reason[GATE_REASON_SIZE];

    ck_assert(gate_decide(reason, &own, &old, candidates[_i].same_labels) == candidates[_i].passes);
    ck_assert(gate_decide(reason, &own, &(struct gate_score){0}, true) == own.beats_guessing);
}

/* What follows 200 right answers, and then how many more right ones. */
static const struct {
    size_t times;
    double chance, weight;
    size_t right_again;
    bool positive, fails;
} endings[] = {
    {1, 0.01, 1, 0, true, false},  {2, 0.01, 1, 0, true, true},    {1, 0.01, 10, 0, true, true},
    {8, 0.01, 10, 5, true, true},  {8, 0.01, 10, 15, true, false}, {10, 0.99, 1, 0, false, false},
    {40, 0.99, 1, 0, false, true}, {40, 0.99, 1, 3, false, false},
};

START_TEST(a_review_sees_a_sudden_fault_and_its_end)
{
    say_rightly(200);
    say(endings[_i].times, endings[_i].chance, endings[_i].positive, endings[_i].weight);
    say_rightly(endings[_i].right_again);

    struct gate_review review = gate_review(outcomes, outcome_count, 0.9);
    ck_assert((review.fault != NULL) == endings[_i].fails);
    ck_assert((review.score.metrics.positives == GATE_MOST_POSITIVES) != endings[_i].fails);
}

START_TEST(a_review_of_too_few_examples_has_no_score)
{
    say_rightly(4);
    ck_assert_uint_eq(gate_review(outcomes, outcome_count, 0.9).score.metrics.programs, 0);
}

START_TEST(a_change_is_where_the_loss_jumps)
{
    say_rightly(100);
    ck_assert_uint_eq(gate_find_change(outcomes, outcome_count), 0);
    for (size_t i = 0; i < 10; i++) {
        say(1, 0.05, true, 1);
        say(9, 0.01, false, 1);
    }
    ck_assert_uint_eq(gate_find_change(outcomes, outcome_count), 1000);
}

static void start_afresh(void)
{
    outcome_count = listing.count = 0;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("gate");
    TCase *all = test_case(suite, "gate");

    tcase_add_checked_fixture(all, start_afresh, NULL);
    tcase_add_test(all, metrics_are_weighted_and_ties_count_together);
    tcase_add_test(all, a_perfect_ranking_beats_guessing_only_with_enough_examples);
    tcase_add_test(all, noise_never_beats_guessing);
    tcase_add_test(all, the_holdout_is_the_newest_ten_positives_that_the_predecessor_has_not_seen);
    tcase_add_test(all, examples_sorted_by_label_are_spread);
    tcase_add_test(all, an_explored_positive_lowers_the_recall_of_the_next_hundred);
    tcase_add_test(all, a_sample_weighs_as_much_as_what_it_stands_for);
    tcase_add_loop_test(all, a_candidate_wins_a_near_tie_and_no_more, 0, COUNT_OF(candidates));
    tcase_add_loop_test(all, a_review_sees_a_sudden_fault_and_its_end, 0, COUNT_OF(endings));
    tcase_add_test(all, a_review_of_too_few_examples_has_no_score);
    tcase_add_test(all, a_change_is_where_the_loss_jumps);
    return suite;
}
