/* The scorer, against the formula of model/reach.h written out for one model at a time. */
#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/span.h"
#include "syzencoder/reach/scorer.h"

#include <math.h>

enum {
    MODELS = SCORER_MOST_MODELS,
    WIDTH = 5,
    FEATURES = 40,
    CALLS = 3,
    PER_CALL = 9,
    WAYPOINTS = 3
};

static struct error err;
static struct reach_model models[MODELS];
static const struct reach_model *list[MODELS];
static uint64_t hashes[CALLS * PER_CALL];
static struct span calls[CALLS];
static float vectors[CALLS * WIDTH];

/* Models of one to three waypoints, with and without an encoder term, on overlapping features. */
static void make_models(void)
{
    static uint64_t features[MODELS][FEATURES];
    static float feature_weights[MODELS][FEATURES * WAYPOINTS], weights[MODELS][WIDTH * WAYPOINTS];
    struct random random = {1};

    for (size_t m = 0; m < MODELS; m++) {
        models[m] = (struct reach_model){.waypoints = 1 + m % WAYPOINTS,
                                         .width = m % 2 ? WIDTH : 0,
                                         .feature_count = FEATURES,
                                         .features = features[m],
                                         .feature_weights = feature_weights[m],
                                         .weights = weights[m]};
        list[m] = &models[m];
        for (size_t i = 0; i < FEATURES; i++)
            features[m][i] = 3 * i + random_below(&random, 3);
        for (size_t i = 0; i < COUNT_OF(feature_weights[m]); i++)
            feature_weights[m][i] = i % 4 ? random_between(&random, -2, 2) : 0;
        for (size_t i = 0; i < COUNT_OF(weights[m]); i++)
            weights[m][i] = random_between(&random, -1, 1);
        for (size_t k = 0; k < WAYPOINTS; k++)
            models[m].bias[k] = random_between(&random, -5, 0);
    }
    for (size_t i = 0; i < COUNT_OF(hashes); i++)
        hashes[i] = 5 * i;
    for (size_t i = 0; i < COUNT_OF(vectors); i++)
        vectors[i] = random_between(&random, -1, 1);
    for (size_t i = 0; i < CALLS; i++)
        calls[i] = (struct span){i * PER_CALL, (i + 1) * PER_CALL};
}

static double by_formula(const struct reach_model *model, size_t waypoint)
{
    double sum = 0;

    for (size_t call = 0; call < CALLS; call++) {
        double logit = model->bias[waypoint];

        for (size_t i = 0; i < model->width; i++)
            logit += (double)model->weights[waypoint * WIDTH + i] * vectors[call * WIDTH + i];
        for (size_t i = 0; i < FEATURES; i++) {
            for (size_t k = calls[call].start; k < calls[call].end; k++) {
                if (hashes[k] == model->features[i])
                    logit += model->feature_weights[i * model->waypoints + waypoint];
            }
        }
        sum += exp(logit);
    }
    return log(sum);
}

static uint64_t score(double *logits, size_t first, size_t count)
{
    struct scorer *scorer = scorer_new(list + first, count, &err);
    uint64_t known = UINT64_MAX;
    double call_logits[CALLS * MODELS * WAYPOINTS];

    assert_ok(scorer);
    for (size_t i = 0; i < CALLS; i++)
        known &= scorer_call(scorer, call_logits + i * scorer_columns(scorer),
                             hashes + calls[i].start, PER_CALL, vectors + i * WIDTH);
    scorer_pool(scorer, logits, call_logits, CALLS);
    scorer_free(scorer);
    return known;
}

START_TEST(each_model_follows_the_formula_alone_and_in_company)
{
    double together[MODELS * WAYPOINTS], alone[WAYPOINTS];

    score(together, 0, MODELS);
    for (size_t m = 0, column = 0; m < MODELS; m++) {
        score(alone, m, 1);
        for (size_t waypoint = 0; waypoint < models[m].waypoints; waypoint++, column++) {
            ck_assert_double_eq_tol(alone[waypoint], by_formula(&models[m], waypoint), 1e-12);
            ck_assert_double_eq(together[column], alone[waypoint]);
        }
    }
}

START_TEST(a_model_knows_a_program_only_if_it_knows_every_call)
{
    uint64_t names[] = {hashes[calls[0].start], hashes[calls[1].start], hashes[calls[2].start]};
    double logits[MODELS * WAYPOINTS];

    for (size_t m = 1; m < MODELS; m++) {
        models[m].call_names = names;
        models[m].call_name_count = m == MODELS - 1 ? CALLS : CALLS - 1;
    }
    /* The first has no list. */
    ck_assert_uint_eq(score(logits, 0, MODELS), 1 | UINT64_C(1) << (MODELS - 1));
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("scorer");
    TCase *tcase = test_case(suite, "scorer");

    tcase_add_checked_fixture(tcase, make_models, NULL);
    tcase_add_test(tcase, each_model_follows_the_formula_alone_and_in_company);
    tcase_add_test(tcase, a_model_knows_a_program_only_if_it_knows_every_call);
    return suite;
}
