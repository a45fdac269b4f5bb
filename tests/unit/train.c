/*
 * Every weight's gradient against PyTorch's, from tests/reference/make_training.py; how examples
 * are masked and split; and a trainer on a borrowed device.
 */
#include "testing.h"

#include "../../src/kernels/kernels.h"
#include "../../src/train/trainer.h"

#include "syzencoder/base/floats.h"
#include "syzencoder/encoder/encoder.h"
#include "syzencoder/encoder/mlm_head.h"
#include "syzencoder/encoder/target.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define TRAINING TEST_DATA "/training"

enum { ROWS = 1024, HIDDEN_AT_MOST = 40 };

static struct error err;
static struct model *model;
static struct device *device;
static struct trainer trainer;
static struct learner *learner; /* the trainer's */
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
    trainer_release(&trainer);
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
    struct batch *batch = &learner->batch;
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
    for (size_t index = 0; index <= model->config.layers + 1; index++) {
        const struct parameter_group *group = &trainer.groups[index];

        for (size_t i = 0; i < group->layout.count; i++, compared++) {
            assert_tensor(&group->layout.tensors[i],
                          group->gradients + group->layout.tensors[i].offset);
        }
    }
    ck_assert_uint_eq(compared, safetensors_tensor_count(expected));
}

/* Every weight learns. They are the model's, then those of `changes` if any, and `head_file`'s. */
static const struct parameter_group *start_learner(const struct weights *names,
                                                   const struct weights *changes,
                                                   struct tensor_group head,
                                                   const struct safetensors *head_file)
{
    trainer = (struct trainer){device, .model = model};
    assert_ok(parameters_init(&trainer, names, 0, head, &err) &&
              (!changes || parameters_read(&trainer, changes, &err)) &&
              tensor_group_read(&head, head_file, trainer.head->values, &err) &&
              parameters_make_learner(&trainer, &err));
    learner = trainer.learner;
    return trainer.head;
}

static struct mlm_head *start_language_model(const char *head_path)
{
    struct weights names = weights_with_mlm_head(&model->config);
    struct safetensors *file = safetensors_open(head_path, head_path, &err);

    assert_ok(file);

    const struct parameter_group *own = start_learner(&names, NULL, mlm_head_tensors(&names), file);
    const struct parameter_group *embeddings = &trainer.groups[0];
    struct mlm_head_parameters views = {
        mlm_head_at(&own->layout, own->values),
        mlm_head_at(&own->layout, own->gradients),
        embeddings_at(&embeddings->layout, embeddings->values).words,
        embeddings_at(&embeddings->layout, embeddings->gradients).words,
    };
    struct mlm_head *head = mlm_head_new(device, &views, &err);

    assert_ok(head);
    safetensors_close(file);
    return head;
}

static struct masked_positions fill_masked(struct span sequences)
{
    static size_t rows[ROWS];
    static uint32_t ids[ROWS];
    const struct batch *batch = fill_batch(sequences);
    struct masked_positions masked = {rows, ids, 0};

    for (size_t i = 0; i < batch->count; i++) {
        for (size_t token = 0; token < span_length(batch->sequences[i]); token++) {
            json_int_t target = number_at("targets", sequences.start + i, token);

            if (target >= 0) {
                rows[masked.count] = batch->sequences[i].start + token;
                ids[masked.count++] = (uint32_t)target;
            }
        }
    }
    return masked;
}

/* Adds to the gradients those of the mean loss, and returns that. */
static double learn_language(struct mlm_head *head, struct dropouts dropouts)
{
    size_t total = fill_masked((struct span){0, sequence_count()}).count;
    double loss = 0;

    for (int pass = 0; pass < 2; pass++) {
        struct masked_positions masked = fill_masked(sequences_of_pass(pass));
        float *states = learner_forward(learner, dropouts, &err) ? learner->states : NULL;

        assert_ok(states &&
                  mlm_head_learn(head, &loss, states, learner->batch.tokens, &masked,
                                 1 / (float)total, &err) &&
                  learner_backward(learner, &err));
    }
    return loss / (double)total;
}

START_TEST(bert_has_the_gradients_of_pytorch)
{
    start(TEST_DATA "/tiny", TRAINING "/gradients-tiny.safetensors", _i);

    struct mlm_head *head = start_language_model(TRAINING "/predictor.safetensors");
    assert_as_in_pytorch(learn_language(head, (struct dropouts){0}));
    mlm_head_free(head);
}
END_TEST

START_TEST(roberta_has_the_gradients_of_pytorch)
{
    start(TEST_DATA "/tiny-roberta", TRAINING "/gradients-tiny-roberta.safetensors", _i);

    struct mlm_head *head = start_language_model(TEST_DATA "/tiny-roberta/model.safetensors");
    assert_as_in_pytorch(learn_language(head, (struct dropouts){0}));
    mlm_head_free(head);
}
END_TEST

static double learn_labels(const struct head *head, const struct parameter_group *group,
                           struct span sequences)
{
    const struct batch *batch = fill_batch(sequences);
    float pooled[HIDDEN_AT_MOST], pull[HIDDEN_AT_MOST];
    float *sums = group->gradients;
    struct head_gradients gradients = {sums, sums + group->layout.tensors[1].offset, pull};
    float *states = learner_forward(learner, (struct dropouts){0}, &err) ? learner->states : NULL;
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
    assert_ok(learner_backward(learner, &err));
    return share * loss;
}

START_TEST(classifier_has_the_gradients_of_pytorch)
{
    start(TEST_DATA "/tiny", TRAINING "/gradients-stage3.safetensors", _i);

    struct classifier_file *stage3 =
        classifier_file_open(TEST_DATA "/classifiers/stage3.safetensors", "stage3", model, &err);
    assert_ok(stage3);

    const struct head *head = &stage3->head;
    const struct parameter_group *group =
        start_learner(&model->weights, &stage3->weights,
                      head_tensors(head->class_count, head->width), stage3->file);
    double loss = learn_labels(head, group, sequences_of_pass(0));

    assert_as_in_pytorch(loss + learn_labels(head, group, sequences_of_pass(1)));
    classifier_file_close(stage3);
}
END_TEST

/* The slope of the loss as a whole group moves along `direction`. */
static double slope_along(struct mlm_head *head, struct dropouts dropouts,
                          const struct parameter_group *group, const float *direction)
{
    static const float moves[] = {0.001F, -0.002F, 0.001F}; /* above, below and back */
    float *values = group->values;
    double losses[2];

    for (size_t move = 0; move < COUNT_OF(moves); move++) {
        for (size_t i = 0; i < group->layout.floats; i++)
            values[i] += moves[move] * direction[i];
        assert_ok(learner_reload(learner, &err));
        if (move < COUNT_OF(losses))
            losses[move] = learn_language(head, dropouts);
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

    struct mlm_head *head = start_language_model(TRAINING "/predictor.safetensors");
    double loss = learn_language(head, dropouts);

    ck_assert_double_ne_tol(loss, json_real_value(json_object_get(the_case, "loss")), 1e-3);
    for (size_t index = 0; index <= model->config.layers + 1; index++) {
        const struct parameter_group *group = &trainer.groups[index];

        memcpy(group->first_moments, group->gradients, group->layout.floats * sizeof(float));
    }
    /* The padding token's row is denied a part of its gradient on purpose, so it stays put. */
    memset(embeddings_at(&trainer.groups[0].layout, trainer.groups[0].first_moments).words, 0,
           model->config.hidden * sizeof(float));
    for (size_t index = 0; index <= model->config.layers + 1; index++) {
        const struct parameter_group *group = &trainer.groups[index];

        float *direction = group->first_moments;
        double length = sqrt(floats_dot(direction, direction, group->layout.floats));

        for (size_t i = 0; i < group->layout.floats; i++)
            direction[i] /= (float)length;
        ck_assert_double_eq_tol(slope_along(head, dropouts, group, direction), length,
                                2e-4 * length);
    }
    mlm_head_free(head);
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
    uint32_t ids[LENGTH] = {START, [LENGTH - 1] = END};
    struct examples one = {&(struct example){ids, LENGTH, .hash = 1}, 1};
    size_t chosen[LENGTH] = {0}, masked = 0, hidden = 0, changed = 0;
    struct batch batch = {0};

    assert_ok(model = model_open(TEST_DATA "/tiny-roberta", "tiny-roberta", &err));
    assert_ok(device = device_open(&(struct device_settings){0}, &model->config, &err));
    trainer = (struct trainer){device, .model = model};
    assert_ok(trainer_start_masked_lm(&trainer, model->tokenizer, one, &err) &&
              batch_init(&batch, ROWS, 1, &err));
    for (size_t i = 1; i < LENGTH - 1; i++)
        ids[i] = WORD;
    for (uint64_t seed = 0; seed < TRIALS; seed++) {
        struct pass pass = {examples_fill_batch(one, 0, &batch, SIZE_MAX), .batch = &batch};

        trainer.objective->mask(trainer.objective, &pass, seed);
        masked += pass.masked.count;
        for (size_t i = 0; i < pass.masked.count; i++)
            chosen[pass.masked.rows[i]]++;
        for (size_t i = 0; i < LENGTH; i++) {
            hidden += batch.ids[i] == MASK;
            changed += batch.ids[i] != MASK && batch.ids[i] != ids[i];
        }
    }
    ck_assert_uint_eq(masked, 15 * TRIALS);
    ck_assert_uint_eq(chosen[0] + chosen[LENGTH - 1], 0);
    for (size_t i = 1; i < LENGTH - 1; i++)
        assert_share(chosen[i], TRIALS, 0.15);
    assert_share(hidden, masked, 0.8);
    assert_share(changed, masked, 0.1);
    batch_release(&batch);
    trainer_release(&trainer);
    device_close(device);
    model_free(model);
}
END_TEST

static size_t count_label(struct examples subset, size_t label)
{
    size_t count = 0;

    for (size_t i = 0; i < subset.count; i++)
        count += subset.list[i].label == label;
    return count;
}

START_TEST(each_label_gives_its_share_and_rare_ones_are_repeated)
{
    static const struct {
        size_t total, held, trained;
    } labels[] = {{400, 40, 360}, {100, 10, 2 * 90}, {5, 1, 8 * 4}, {4, 0, 8 * 4}, {1, 0, 8}};
    struct example examples[510];
    struct dataset dataset = {.examples.list = examples};
    struct random chance = {1};
    struct split split = {0};

    for (size_t label = 0; label < COUNT_OF(labels); label++) {
        for (size_t i = 0; i < labels[label].total; i++)
            examples[dataset.examples.count++] =
                (struct example){.label = label, random_next(&chance)};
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
    assert_ok(split_init(&split, &(struct dataset){.examples = {examples, 60}}, 0.1, &err));
    ck_assert_uint_eq(split.validation.count, 8);
    for (size_t i = 0; i < split.validation.count; i++) {
        for (size_t k = 0; k < split.training.count; k++)
            ck_assert(split.validation.list[i].hash != split.training.list[k].hash);
    }
    split_release(&split);
}
END_TEST

enum { EXAMPLES = 48, EXAMPLE_TOKENS = 30, HEAD_ONLY = 4 /* the model has 3 layers */ };

static struct encoder *base;
static struct labels two_labels;
static struct dataset examples_in_memory;
static struct frozen_cache frozen;

/* Labels alternate, and each draws its tokens from a range of its own. */
static void add_example(void)
{
    static const char *const names[] = {"low", "high"};
    size_t number = examples_in_memory.examples.count, label;
    struct random random = {number};
    uint32_t ids[EXAMPLE_TOKENS];

    for (size_t i = 0; i < EXAMPLE_TOKENS; i++)
        ids[i] = (uint32_t)(30 + 20 * (number % 2) + random_below(&random, 10));
    struct reader_item item = {.record = json_pack("{ss}", "label", names[number % 2])};
    struct input_window window = {.ids = ids, .count = EXAMPLE_TOKENS - number % 5};
    assert_ok(labels_read(&two_labels, &label, &item, &err) &&
              dataset_add_windows(&examples_in_memory, &window, 1, label, &err));
    json_decref(item.record);
}

static void start_serving(void)
{
    struct device_settings settings = {PRECISION_F32, .cpu = {.threads = 2}};

    assert_ok(model = model_open(TEST_DATA "/tiny", "tiny", &err));
    assert_ok(device = device_open(&settings, &model->config, &err));
    assert_ok(base = encoder_new(device, model, &err));
    while (examples_in_memory.examples.count < EXAMPLES)
        add_example();
}

static void stop_serving(void)
{
    frozen_cache_close(&frozen);
    dataset_release(&examples_in_memory);
    labels_release(&two_labels);
    encoder_free(base);
    device_close(device);
    model_free(model);
}

static void renew_cache(size_t first_trainable)
{
    frozen_cache_close(&frozen);
    if (first_trainable == 0)
        return;
    frozen = (struct frozen_cache){&model->config, first_trainable - 1, examples_in_memory.examples,
                                   .path = {"/tmp/frozen-XXXXXX"}};
    close(mkstemp(frozen.path.text));
    assert_ok(frozen_cache_open(&frozen, &(struct digest){0}, &err) &&
              frozen_cache_fill(&frozen, base, (struct pass_callback){0}, &err));
    unlink(frozen.path.text);
}

static void train_on(struct examples examples, size_t first_trainable, size_t steps,
                     struct pass_callback after_pass)
{
    struct step_metrics step;

    trainer = (struct trainer){device,     model,           {.steps = steps, .learning_rate = 0.01},
                               after_pass, first_trainable, .frozen = &frozen};
    assert_ok(trainer_start_classification(&trainer, &two_labels, NULL, &err));
    while (!trainer_is_finished(&trainer))
        assert_ok(trainer_step(&trainer, &step, examples, &err));
}

/* Trains on every example, and returns the loss on them. */
static double loss_after(size_t first_trainable, size_t steps, struct pass_callback after_pass)
{
    struct examples all = examples_in_memory.examples;
    struct metrics metrics = {0};

    train_on(all, first_trainable, steps, after_pass);
    assert_ok(trainer_evaluate(&trainer, &metrics, all, &err));

    double loss = metrics_loss(&metrics);
    free(metrics.confusion);
    trainer_release(&trainer);
    return loss;
}

/* A head of zeros gives each label a half, so its loss is ln 2. */
START_TEST(a_classifier_learns_from_examples_in_memory)
{
    struct examples training = examples_slice(examples_in_memory.examples, 0, EXAMPLES - 16);
    struct examples unseen = examples_slice(examples_in_memory.examples, training.count, SIZE_MAX);
    struct metrics metrics = {0};

    renew_cache(_i);
    ck_assert_double_eq_tol(loss_after(_i, 0, (struct pass_callback){0}), M_LN2, 1e-12);
    train_on(training, _i, 100, (struct pass_callback){0});
    assert_ok(trainer_evaluate(&trainer, &metrics, unseen, &err));
    ck_assert_uint_eq(trainer.state.step, 100);
    ck_assert_mem_eq(metrics.confusion, ((size_t[]){8, 0, 0, 8}), 4 * sizeof(size_t));
    ck_assert_double_lt(metrics_loss(&metrics), M_LN2 / 2);
    free(metrics.confusion);
    trainer_release(&trainer);
}
END_TEST

START_TEST(a_step_counts_the_tokens_of_its_examples)
{
    struct examples all = examples_in_memory.examples;
    struct step_metrics step;

    renew_cache(_i);
    train_on(all, _i, 0, (struct pass_callback){0});
    assert_ok(trainer_step(&trainer, &step, all, &err));
    ck_assert_uint_eq(step.tokens,
                      EXAMPLES * EXAMPLE_TOKENS - (9 * 10 + 3)); /* see add_example() */
    trainer_release(&trainer);
}
END_TEST

/* Embeds one sequence again and again, as a worker of the engine would. */
static struct {
    struct workspace *workspace;
    float expected[HIDDEN_AT_MOST];
    pthread_mutex_t lock;
    pthread_cond_t passed;
    size_t passes, wrong;
    bool stop;
} server = {.lock = PTHREAD_MUTEX_INITIALIZER, .passed = PTHREAD_COND_INITIALIZER};

static bool embed_first_example(float *out)
{
    const struct example *first = examples_in_memory.examples.list;
    struct span whole = {0, first->count};
    struct error ignored;

    batch_clear(&server.workspace->batch);
    batch_add_pooling(&server.workspace->batch,
                      &(struct pooling){out, {first->ids, first->count}, &whole, 1});
    return encoder_forward(base, server.workspace, (struct forward_args){0}, &ignored);
}

static void *serve(void *unused)
{
    for (bool stopped = false; !stopped;) {
        float vector[HIDDEN_AT_MOST] = {0};
        bool right = embed_first_example(vector);

        for (size_t k = 0; k < HIDDEN_AT_MOST; k++)
            right = right && bits_of(vector[k]) == bits_of(server.expected[k]);
        pthread_mutex_lock(&server.lock);
        server.passes++;
        server.wrong += !right;
        stopped = server.stop;
        pthread_cond_signal(&server.passed);
        pthread_mutex_unlock(&server.lock);
    }
    return unused;
}

/* So the two interleave however they are scheduled. The second pass began after this call did. */
static bool await_a_served_pass(void *context, size_t done, size_t total, struct error *error)
{
    (void)context, (void)done, (void)total, (void)error;
    pthread_mutex_lock(&server.lock);
    for (size_t wanted = server.passes + 2; server.passes < wanted;)
        pthread_cond_wait(&server.passed, &server.lock);
    pthread_mutex_unlock(&server.lock);
    return true;
}

START_TEST(training_and_serving_share_a_device_and_neither_result_changes)
{
    enum { STEPS = 5 };
    pthread_t thread;

    assert_ok(server.workspace = workspace_new(device, EXAMPLE_TOKENS, &err));
    ck_assert(embed_first_example(server.expected));
    renew_cache(_i);

    double alone = loss_after(_i, STEPS, (struct pass_callback){0});
    renew_cache(_i);
    server.passes = server.wrong = server.stop = 0;
    ck_assert_int_eq(pthread_create(&thread, NULL, serve, NULL), 0);

    double shared = loss_after(_i, STEPS, (struct pass_callback){.call = await_a_served_pass});
    pthread_mutex_lock(&server.lock);
    server.stop = true;
    pthread_mutex_unlock(&server.lock);
    pthread_join(thread, NULL);
    workspace_free(server.workspace);

    ck_assert_double_eq(shared, alone);
    ck_assert_uint_gt(server.passes, 2 * STEPS);
    ck_assert_uint_eq(server.wrong, 0);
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

    /* The loops are over the first trainable layer index. */
    tcase = test_case(suite, "trainer");
    tcase_add_checked_fixture(tcase, start_serving, stop_serving);
    tcase_add_loop_test(tcase, a_classifier_learns_from_examples_in_memory, 0, HEAD_ONLY + 1);
    tcase_add_loop_test(tcase, a_step_counts_the_tokens_of_its_examples, 0, HEAD_ONLY + 1);
    tcase_add_loop_test(tcase, training_and_serving_share_a_device_and_neither_result_changes, 0,
                        HEAD_ONLY + 1);
    return suite;
}
