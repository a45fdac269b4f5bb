#include "../../src/encoder/quadrature.h"
#include "testing.h"

#include <math.h>

/* A sum of logistic steps. The integral of x times its slope is the sum of height × place. */
struct jump {
    double place, width, height;
};

static void evaluate(struct quadrature *rule, size_t first, const struct jump *jumps, size_t count)
{
    for (struct quadrature_node *n = rule->nodes + first; n < rule->nodes + rule->count; n++) {
        for (const struct jump *j = jumps; j < jumps + count; j++) {
            double risen = 1 / (1 + exp((j->place - n->at) / j->width));

            n->value += j->height * risen;
            n->slope += j->height * risen * (1 - risen) / j->width;
        }
    }
}

static struct quadrature adapt(const struct jump *jumps, size_t count, double tolerance,
                               size_t most)
{
    struct quadrature rule = {0};
    struct error err;

    assert_ok(quadrature_simpson(&rule, 4, &err));
    for (size_t done = 0; done < rule.count;) {
        evaluate(&rule, done, jumps, count);
        done = rule.count;
        assert_ok(quadrature_refine(&rule, tolerance, most, &err));
    }
    return rule;
}

static double moment(const struct quadrature *rule, int power)
{
    double sum = 0;

    for (const struct quadrature_node *n = rule->nodes; n < rule->nodes + rule->count; n++)
        sum += n->weight * n->slope * pow(n->at, power);
    return sum;
}

START_TEST(a_narrow_jump_takes_few_nodes)
{
    struct jump jumps[] = {{0.05 + 0.0893 * _i, 1e-4, 1}};
    struct quadrature rule = adapt(jumps, 1, 0.01, 800);

    ck_assert_double_eq_tol(moment(&rule, 0), 1, 0.01);
    ck_assert_double_eq_tol(moment(&rule, 1), jumps[0].place, 0.01);
    /* Even nodes would have to be about as close as the jump is wide. */
    ck_assert_uint_lt(rule.count, 60);
    quadrature_release(&rule);
}
END_TEST

START_TEST(jumps_that_cancel_are_both_found)
{
    struct quadrature rule = adapt((struct jump[]){{0.1, 1e-3, 1}, {0.8, 1e-3, -1}}, 2, 0.01, 800);

    ck_assert_double_eq_tol(moment(&rule, 0), 0, 0.01);
    ck_assert_double_eq_tol(moment(&rule, 1), 0.1 - 0.8, 0.01);
    quadrature_release(&rule);
}
END_TEST

START_TEST(refining_ends_at_the_cap_or_at_a_true_step)
{
    struct quadrature capped = adapt((struct jump[]){{0.3, 0.01, 1}}, 1, 1e-30, 40);
    struct quadrature step = adapt((struct jump[]){{0.3, 1e-20, 1}}, 1, 0.01, 800);

    ck_assert_uint_eq(capped.count, 39);
    ck_assert_uint_lt(step.count, 60);
    quadrature_release(&capped);
    quadrature_release(&step);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("quadrature");
    TCase *tcase = test_case(suite, "quadrature");

    tcase_add_loop_test(tcase, a_narrow_jump_takes_few_nodes, 0, 11);
    tcase_add_test(tcase, jumps_that_cancel_are_both_found);
    tcase_add_test(tcase, refining_ends_at_the_cap_or_at_a_true_step);
    return suite;
}
