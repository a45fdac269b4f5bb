/*
 * Every weight's gradient against PyTorch's, from tests/reference/make_training.py; and how
 * examples are masked and divided.
 */
#include "testing.h"

#include "../../src/kernels/kernels.h"
#include "../../src/train/masking.h"
#include "../../src/train/network.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/encoder/encoder.h"
#include "syzencoder/encoder/mlm_head.h"
#include "syzencoder/encoder/target.h"

#include <math.h>
#include <stdlib.h>

#define TRAINING TEST_DATA "/training"

enum { ROWS = 1024, HIDDEN_AT_MOST = 40 };

static struct error err;
static struct model *model;
static struct device *device;
static struct network network;
static struct safetensors *expected;
static json_t *the_case; /* the inputs, and the loss */

static void start(const char *folder, const char *gradients, enum kernel_set kernels)
{
    assert_ok(model = model_open(folder, folder, &err));

    struct device_settings settings = {PRECISION_F32, .cpu = {2, kernels, MATMUL_AUTO}};
    assert_ok(device = device_open(&settings, &model->config, &err));
    assert_ok(expected = safetensors_open(gradients, gradients, &err));
    the_case = json_loads(safetensors_metadata(expected, "case"), 0, NULL);
}

static void stop(void)
{
    json_decref(the_case);
    safetensors_close(expected);
    network_release(&network);
    device_close(device);
    model_free(model);
}

static json_int_t number_at(const char *key, size_t sequence, size_t token)
{
    return json_integer_value(
        json_array_get(json_array_get(json_object_get(the_case, key), sequence), token));
}

static size_t sequence_count(void)
{
    return json_array_size(json_object_get(the_case, "ids"));
}

/* Two passes add up to the whole. The second is shorter, so it has stale rows behind it. */
static struct span sequences_of_pass(int pass)
{
    size_t first_of_second = sequence_count() - 3;

    return pass == 0 ? (struct span){0, first_of_second}
                     : (struct span){first_of_second, sequence_count()};
}

static struct batch *fill_batch(struct span sequences)
{
    struct batch *batch = &network.learner->batch;
    uint32_t ids[ROWS];

    batch_clear(batch);
    for (size_t i = sequences.start; i < sequences.end; i++) {
        size_t count = json_array_size(json_array_get(json_object_get(the_case, "ids"), i));

        for (size_t token = 0; token < count; token++)
            ids[token] = (uint32_t)number_at("ids", i, token);
        batch_add(batch, ids, count);
    }
    return batch;
}

/* Rows that the reference leaves off are zeros. So is all of a key's bias, but for rounding. */
static void assert_tensor(const struct group_tensor *tensor, const float *actual)
{
    size_t count = shape_size(tensor->shape);
    float *wanted = calloc(count, sizeof *wanted), largest = 0;
    struct shape saved;

    ck_assert_msg(safetensors_find(expected, tensor->name, &saved), "no %s", tensor->name);
    assert_ok(safetensors_read(expected, wanted, tensor->name, saved, &err));
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(wanted[i]));
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(actual[i] - wanted[i]) <= 1e-5F * largest + 1e-7F))
            ck_abort_msg("%s[%zu] is %g, not %g", tensor->name, i, actual[i], wanted[i]);
    }
    free(wanted);
}

static void assert_as_in_pytorch(double loss)
{
    size_t compared = 0;

    ck_assert_double_eq_tol(loss, json_real_value(json_object_get(the_case, "loss")), 2e-6);
    for (const struct group *group = network.parameters.first; group; group = group->next) {
        for (size_t i = 0; i < group->part.count; i++, compared++) {
            assert_tensor(&group->part.tensors[i],
                          group_plane(group, PLANE_GRADIENTS) + group->part.tensors[i].offset);
        }
    }
    ck_assert_uint_eq(compared, safetensors_tensor_count(expected));
}

static const struct group *add_head(struct tensor_group part, const struct safetensors *file)
{
    const struct group *head = parameters_add(&network.parameters, part, true, &err);

    assert_ok(head && tensor_group_read(&part, file, group_plane(head, PLANE_VALUES), &err));
    return head;
}

static struct mlm_head *start_language_model(const char *head_path)
{
    struct weights names = weights_with_mlm_head(&model->config);
    struct safetensors *file = safetensors_open(head_path, head_path, &err);

    assert_ok(file && network_init(&network, &names, 0, 0, &err) &&
              network_read(&network, &model->weights, &err));

    const struct group *head = add_head(mlm_head_tensors(&names), file);
    struct mlm_head_parameters parts = {
        mlm_head_at(&head->part, group_plane(head, PLANE_VALUES)),
        mlm_head_at(&head->part, group_plane(head, PLANE_GRADIENTS)),
        network_embeddings(&network, PLANE_VALUES).words,
        network_embeddings(&network, PLANE_GRADIENTS).words,
    };
    struct mlm_head *predictor = mlm_head_new(device, &parts, &err);

    assert_ok(predictor && network_start(&network, device, &err));
    safetensors_close(file);
    return predictor;
}

static struct masked_positions fill_blanks(struct span sequences)
{
    static size_t rows[ROWS];
    static uint32_t ids[ROWS];
    const struct batch *batch = fill_batch(sequences);
    struct masked_positions blanks = {rows, ids, 0};

    for (size_t i = 0; i < batch->count; i++) {
        for (size_t token = 0; token < span_length(batch->sequences[i]); token++) {
            json_int_t target = number_at("targets", sequences.start + i, token);

            if (target >= 0) {
                rows[blanks.count] = batch->sequences[i].start + token;
                ids[blanks.count++] = (uint32_t)target;
            }
        }
    }
    return blanks;
}

/* Adds to the gradients those of the mean loss, and returns that. */
static double learn_language(struct mlm_head *predictor, struct dropouts dropouts)
{
    size_t total = fill_blanks((struct span){0, sequence_count()}).count;
    double loss = 0;

    for (int pass = 0; pass < 2; pass++) {
        struct masked_positions blanks = fill_blanks(sequences_of_pass(pass));
        float *states =
            learner_forward(network.learner, dropouts, &err) ? network.learner->states : NULL;

        assert_ok(states &&
                  mlm_head_learn(predictor, &loss, states, network.learner->batch.tokens, &blanks,
                                 1 / (float)total, &err) &&
                  learner_backward(network.learner, &err));
    }
    return loss / (double)total;
}

START_TEST(bert_has_the_gradients_of_pytorch)
{
    start(TEST_DATA "/tiny", TRAINING "/gradients-tiny.safetensors", _i);

    struct mlm_head *predictor = start_language_model(TRAINING "/predictor.safetensors");
    assert_as_in_pytorch(learn_language(predictor, (struct dropouts){0}));
    mlm_head_free(predictor);
}
END_TEST

START_TEST(roberta_has_the_gradients_of_pytorch)
{
    start(TEST_DATA "/tiny-roberta", TRAINING "/gradients-tiny-roberta.safetensors", _i);

    struct mlm_head *predictor = start_language_model(TEST_DATA "/tiny-roberta/model.safetensors");
    assert_as_in_pytorch(learn_language(predictor, (struct dropouts){0}));
    mlm_head_free(predictor);
}
END_TEST

static double learn_labels(const struct head *head, const struct group *group,
                           struct span sequences)
{
    const struct batch *batch = fill_batch(sequences);
    float pooled[HIDDEN_AT_MOST], pull[HIDDEN_AT_MOST];
    float *sums = group_plane(group, PLANE_GRADIENTS);
    struct head_gradients gradients = {sums, sums + group->part.tensors[1].offset, pull};
    float *states = learner_forward(network.learner, (struct dropouts){0}, &err)
                        ? network.learner->states
                        : NULL;
    double share = 1 / (double)sequence_count(), loss = 0;

    assert_ok(states);
    for (size_t i = 0; i < batch->count; i++) {
        const json_t *label =
            json_array_get(json_object_get(the_case, "labels"), sequences.start + i);
        size_t tokens = span_length(batch->sequences[i]);
        float *own = states + batch->sequences[i].start * head->width;

        floats_mean(pooled, own, tokens, head->width);
        loss += head_learn(head, &gradients, (size_t)json_integer_value(label), share, pooled);
        for (size_t k = 0; k < tokens * head->width; k++)
            own[k] = pull[k % head->width] / (float)tokens;
    }
    assert_ok(learner_backward(network.learner, &err));
    return share * loss;
}

START_TEST(classifier_has_the_gradients_of_pytorch)
{
    start(TEST_DATA "/tiny", TRAINING "/gradients-stage3.safetensors", _i);

    struct classifier_file *stage3 =
        classifier_file_open(TEST_DATA "/classifiers/stage3.safetensors", "stage3", model, &err);
    assert_ok(stage3 && network_init(&network, &model->weights, 0, 0, &err) &&
              network_read(&network, &model->weights, &err) &&
              network_read(&network, &stage3->weights, &err) &&
              network_start(&network, device, &err));

    const struct head *head = &stage3->head;
    const struct group *group =
        add_head(head_tensors(head->class_count, head->width), stage3->file);
    double loss = learn_labels(head, group, sequences_of_pass(0));

    assert_as_in_pytorch(loss + learn_labels(head, group, sequences_of_pass(1)));
    classifier_file_close(stage3);
}
END_TEST

/* The slope of the loss as a whole group moves along `direction`. */
static double slope_along(struct mlm_head *predictor, struct dropouts dropouts,
                          const struct group *group, const float *direction)
{
    static const float moves[] = {0.001F, -0.002F, 0.001F}; /* above, below and back */
    float *values = group_plane(group, PLANE_VALUES);
    double losses[2];

    for (size_t move = 0; move < COUNT_OF(moves); move++) {
        for (size_t i = 0; i < group->part.floats; i++)
            values[i] += moves[move] * direction[i];
        assert_ok(learner_reload(network.learner, &err));
        if (move < COUNT_OF(losses))
            losses[move] = learn_language(predictor, dropouts);
    }
    return (losses[0] - losses[1]) / 0.002;
}

/*
 * PyTorch has other masks, so the reference is a finite difference. Along a gradient, the slope is
 * its length; a backward pass with other masks than the forward pass gives one that is too long.
 */
START_TEST(gradients_under_dropout_are_the_slopes_of_the_loss)
{
    struct dropouts dropouts = {{0.2F, 1}, {0.3F, 2}};

    start(TEST_DATA "/tiny", TRAINING "/gradients-tiny.safetensors", KERNELS_AUTO);

    struct mlm_head *predictor = start_language_model(TRAINING "/predictor.safetensors");
    double loss = learn_language(predictor, dropouts);

    ck_assert_double_ne_tol(loss, json_real_value(json_object_get(the_case, "loss")), 1e-3);
    for (const struct group *group = network.parameters.first; group; group = group->next) {
        memcpy(group_plane(group, PLANE_MEANS), group_plane(group, PLANE_GRADIENTS),
               group->part.floats * sizeof(float));
    }
    /* The padding token's row is denied a part of its gradient on purpose, so it stays put. */
    memset(network_embeddings(&network, PLANE_MEANS).words, 0,
           model->config.hidden * sizeof(float));
    for (const struct group *group = network.parameters.first; group; group = group->next) {
        float *direction = group_plane(group, PLANE_MEANS);
        double length = sqrt(floats_dot(direction, direction, group->part.floats));

        for (size_t i = 0; i < group->part.floats; i++)
            direction[i] /= (float)length;
        ck_assert_double_eq_tol(slope_along(predictor, dropouts, group, direction), length,
                                2e-4 * length);
    }
    mlm_head_free(predictor);
}
END_TEST

static void assert_share(size_t part, size_t whole, double share)
{
    ck_assert_double_eq_tol((double)part / (double)whole, share,
                            4 * sqrt(share * (1 - share) / (double)whole));
}

START_TEST(masking_chooses_15_percent_and_hides_changes_and_leaves_80_10_10)
{
    enum { LENGTH = 102, START = 0, END = 2, WORD = 50, MASK = 599, TRIALS = 50000 };
    struct tokenizer *tokenizer = tokenizer_load(TEST_DATA "/tiny-roberta/tokenizer.json", &err);
    uint32_t ids[LENGTH] = {START, [LENGTH - 1] = END};
    const struct example *example = &(struct example){ids, LENGTH, .hash = 1};
    size_t chosen[LENGTH] = {0}, blanks = 0, hidden = 0, changed = 0;
    struct masker masker = {0};
    struct batch batch = {0};

    assert_ok(tokenizer && masker_init(&masker, tokenizer, ROWS, &err) &&
              batch_init(&batch, ROWS, 1, &err));
    for (size_t i = 1; i < LENGTH - 1; i++)
        ids[i] = WORD;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        masker_fill(&masker, &(struct selection){&example, 1}, &batch, seed);
        blanks += masker.blanks.count;
        for (size_t i = 0; i < masker.blanks.count; i++)
            chosen[masker.blanks.rows[i]]++;
        for (size_t i = 0; i < LENGTH; i++) {
            hidden += batch.ids[i] == MASK;
            changed += batch.ids[i] != MASK && batch.ids[i] != ids[i];
        }
    }
    ck_assert_uint_eq(blanks, 15 * TRIALS);
    ck_assert_uint_eq(chosen[0] + chosen[LENGTH - 1], 0);
    for (size_t i = 1; i < LENGTH - 1; i++)
        assert_share(chosen[i], TRIALS, 0.15);
    assert_share(hidden, blanks, 0.8);
    assert_share(changed, blanks, 0.1);
    batch_release(&batch);
    masker_release(&masker);
    tokenizer_free(tokenizer);
}
END_TEST

static size_t count_label(struct selection selection, size_t label)
{
    size_t count = 0;

    for (size_t i = 0; i < selection.count; i++)
        count += selection.examples[i]->label == label;
    return count;
}

START_TEST(each_label_gives_its_share_and_rare_ones_are_repeated)
{
    static const struct {
        size_t total, held, trained;
    } labels[] = {{400, 40, 360}, {100, 10, 2 * 90}, {5, 1, 8 * 4}, {4, 0, 8 * 4}, {1, 0, 8}};
    struct example examples[510];
    struct dataset dataset = {.examples = examples};
    struct random chance = {1};
    struct split split = {0};

    for (size_t label = 0; label < COUNT_OF(labels); label++) {
        for (size_t i = 0; i < labels[label].total; i++)
            examples[dataset.count++] = (struct example){.label = label, random_next(&chance)};
    }
    assert_ok(split_init(&split, &dataset, 0.1, &err));
    for (size_t label = 0; label < COUNT_OF(labels); label++) {
        ck_assert_uint_eq(count_label(split.validation, label), labels[label].held);
        ck_assert_uint_eq(count_label(split.training, label), labels[label].trained);
    }
    split_release(&split);
}
END_TEST

START_TEST(copies_of_a_program_stay_on_one_side)
{
    struct example examples[60];
    struct split split = {0};

    for (size_t i = 0; i < COUNT_OF(examples); i++)
        examples[i] = (struct example){.hash = random_branch(0, i % 15)};
    assert_ok(split_init(&split, &(struct dataset){examples, .count = 60}, 0.1, &err));
    ck_assert_uint_eq(split.validation.count, 8);
    for (size_t i = 0; i < split.validation.count; i++) {
        for (size_t k = 0; k < split.training.count; k++)
            ck_assert(split.validation.examples[i]->hash != split.training.examples[k]->hash);
    }
    split_release(&split);
}
END_TEST

Suite *test_suite(void)
{
    const TTest *for_each_set[] = {
        bert_has_the_gradients_of_pytorch,
        roberta_has_the_gradients_of_pytorch,
        classifier_has_the_gradients_of_pytorch,
    };
    Suite *suite = suite_create("train");
    TCase *tcase = test_case(suite, "gradients");

    tcase_add_checked_fixture(tcase, NULL, stop);
    for (size_t i = 0; i < COUNT_OF(for_each_set); i++)
        tcase_add_loop_test(tcase, for_each_set[i], kernels_detect(), KERNELS_PORTABLE + 1);
    tcase_add_test(tcase, gradients_under_dropout_are_the_slopes_of_the_loss);

    tcase = test_case(suite, "examples");
    tcase_add_test(tcase, masking_chooses_15_percent_and_hides_changes_and_leaves_80_10_10);
    tcase_add_test(tcase, each_label_gives_its_share_and_rare_ones_are_repeated);
    tcase_add_test(tcase, copies_of_a_program_stay_on_one_side);
    return suite;
}
