/* The features of calls, and the reach trainer as the daemon drives it. */
#include "testing.h"

#include "syzencoder/reach/fit.h"
#include "syzencoder/syz/features.h"

#include <stdio.h>
#include <stdlib.h>

static struct error err;

struct extracted {
    struct program program;
    struct arguments arguments;
    struct features features;
};

static struct extracted *extract(const char *text)
{
    struct extracted *e = calloc(1, sizeof *e);

    assert_ok(program_parse(&e->program, text, strlen(text), false, &err));
    assert_ok(arguments_parse(&e->arguments, &e->program, &err));
    assert_ok(features_extract(&e->features, &e->arguments, &err));
    return e;
}

static void extracted_free(struct extracted *e)
{
    features_release(&e->features);
    arguments_release(&e->arguments);
    program_release(&e->program);
    free(e);
}

/* Stands for the set of features of the last call. */
static uint64_t last_call(const char *text)
{
    struct extracted *e = extract(text);
    uint64_t sum = 0;

    for (size_t i = e->features.calls[e->features.call_count - 1].start; i < e->features.count; i++)
        sum += e->features.hashes[i];
    extracted_free(e);
    return sum;
}

START_TEST(spelling_addresses_and_unrelated_calls_change_no_feature)
{
    ck_assert_uint_eq(last_call("r0 = open(&(0x7f0000000000)='./a\\x00', 0x2)\n"
                                "write(r0, &(0x7f0000000040)=\"00ff\", 0x10)\n"),
                      last_call("r1 = pipe()\nr7 = open(&AUTO=\"2e2f6100\", 2)\nclose(r1)\n"
                                "write(r7, &(0x7f0000009000)=\"01fe\", 020)\n"));
}

START_TEST(makers_and_earlier_users_change_features)
{
    static const char *const programs[] = {
        "f(0x3, &AUTO='./a')",
        "r0 = socket(0x2, 0x1)\nf(r0, &AUTO='./a')",
        "r0 = socket(0x2, 0x2)\nf(r0, &AUTO='./a')",
        "r0 = socket(0x2, 0x2)\nr1 = dup(r0)\nf(r1, &AUTO='./a')",
        "r0 = socket(0x2, 0x1)\nr1 = dup(r0)\nf(r1, &AUTO='./a')",
        "r0 = socket(0x2, 0x2)\nbind(r0)\nf(r0, &AUTO='./a')",
        "r0 = socket(0x2, 0x2)\nmkdir(&AUTO='./a')\nf(r0, &AUTO='./a')",
        "pipe(&AUTO={<r0=>0x0, <r1=>0x0})\nf(r0, &AUTO='./a')",
        "pipe(&AUTO={<r0=>0x0, <r1=>0x0})\nf(r1, &AUTO='./a')",
    };

    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        for (size_t k = 0; k < i; k++)
            ck_assert_msg(last_call(programs[i]) != last_call(programs[k]), "%zu and %zu", i, k);
    }
}

START_TEST(a_call_has_a_bounded_number_of_distinct_features)
{
    struct buffer text = {0};

    buffer_puts(&text, "f(");
    for (int i = 0; i < 5000; i++)
        buffer_printf(&text, "%s@t%d=%d%s", i % 100 ? "" : "{[1, 1], ", i, i,
                      i % 100 < 99 ? ", " : "}, ");
    buffer_puts(&text, "0)");

    struct extracted *e = extract(text.data);
    ck_assert_uint_eq(e->features.count, FEATURES_MOST_PER_CALL);
    for (size_t i = 0; i < e->features.count; i++) {
        for (size_t k = 0; k < i; k++)
            ck_assert_uint_ne(e->features.hashes[i], e->features.hashes[k]);
    }
    extracted_free(e);
    buffer_release(&text);
}

/* Stored classifiers hold these hashes. If this fails, the change needs a new features_version. */
START_TEST(version_1_of_the_features_never_changes)
{
    static const char program[] =
        "mkdir(&AUTO='./d/file0\\x00', 0x0)\n"
        "r0 = openat$dir_x(0xffffffffffffff9c, &(0x7f0000000000)='./d/file0\\x00', 0x42, 0x8)\n"
        "r1 = fcntl$dupfd(r0, 0x0, r0)\n"
        "ioctl$A_B(r1, 0x8933, &AUTO={'lo\\x00', <r2=>0x0})\n"
        "ioctl$C_D(r1, 0x541b, &AUTO=ANY=[@ANYBLOB=\"00ff\", @ANYRES32=r2, @x, @y=[[1]], @z], "
        "&(0x7f0000ffc000/0x3000)=nil, &AUTO={AUTO, 0x81, \"\"/16, \"$eJw=\"}, "
        "&AUTO='./d/file0\\x00')\n";

    struct extracted *e = extract(program);
    uint64_t sum = 0;

    /* Version 2 adds only the array's fifth tag, at the end. */
    for (size_t i = e->features.calls[e->features.call_count - 1].start; i < e->features.count - 1;
         i++)
        sum += e->features.hashes[i];
    ck_assert_uint_eq(sum, 18202277346528790029U);
    extracted_free(e);
}

START_TEST(tags_and_strings_count_at_any_depth)
{
    uint64_t first = last_call("f(&AUTO={{[{[@bridge={'lo'}]}]}})");

    ck_assert_uint_ne(first, last_call("f(&AUTO={{[{[@vxlan={'lo'}]}]}})"));
    ck_assert_uint_ne(first, last_call("f(&AUTO={{[{[@bridge={'eth0'}]}]}})"));
    ck_assert_uint_ne(last_call("f([0, 0, 0, 0, @a])"), last_call("f([0, 0, 0, 0, @b])"));
}

static struct model *model;
static struct device *device;
static struct encoder *encoder;
static struct reach_set *set;

static void start(void)
{
    assert_ok(model = model_open(TEST_DATA "/tiny", "tiny", &err));
    assert_ok(device =
                  device_open(&(struct device_settings){.cpu.threads = 1}, &model->config, &err));
    assert_ok(encoder = encoder_new(device, model, &err));
    assert_ok(set = reach_set_new(model->config.hidden, &err));
}

static void stop(void)
{
    reach_set_free(set);
    encoder_free(encoder);
    device_close(device);
    model_free(model);
}

static void add(const char *text, size_t label)
{
    struct input_options options = {FORM_CALLS, .max_tokens = model->config.max_tokens};
    struct input input = {0};

    assert_ok(input_prepare(&input, model->tokenizer, text, strlen(text), &options, &err));
    assert_ok(reach_set_add(set, &input, label, NULL, &err));
    input_release(&input);
}

/* Every fourth program listens. */
static void add_programs(size_t count, size_t positive_every)
{
    for (size_t i = 0; i < count; i++) {
        char text[64];

        snprintf(text, sizeof text, "close(%zu)\n%s(0x1)\n", i % 7, i % 4 ? "bind" : "listen");
        add(text, i % positive_every == 0);
    }
    assert_ok(reach_set_encode(set, encoder, (struct pass_callback){0}, &err));
}

/* Returns what the model says of the first of the examples, and measures it on them all. */
static struct reach_outcome judge(const struct reach_model *fitted, size_t start, size_t end,
                                  struct reach_metrics *metrics)
{
    struct reach_outcome *all = reach_set_judge(set, fitted, (struct span){start, end}, NULL, &err);

    assert_ok(all);

    struct reach_outcome first = all[0];
    *metrics = reach_metrics_of(all, end - start);
    free(all);
    return first;
}

START_TEST(only_a_new_call_needs_the_encoder)
{
    struct reach_model fitted = {0};

    add_programs(40, 4);
    add("bind(1)\nclose(0x6)\n", 0);
    ck_assert_uint_eq(reach_set_unencoded_count(set), 0);
    add("sync()\nclose(0x6)\nsync()\n", 0);
    ck_assert_uint_eq(reach_set_unencoded_count(set), 1);
    assert_fails(reach_fit(&fitted, set, &(struct reach_args){42, 1, .recall = 0.9}, &err),
                 ERROR_INVALID, "not been encoded");
    reach_model_release(&fitted);
}

START_TEST(a_fit_on_earlier_examples_predicts_later_ones)
{
    struct reach_args args = {100, 1, .recall = 0.9};
    struct reach_model fitted = {0};
    struct reach_metrics later;

    add_programs(120, 4);
    assert_fails(reach_fit(&fitted, set, &(struct reach_args){16, 1, .recall = 0.9}, &err),
                 ERROR_INVALID, "too few positives");
    assert_ok(reach_fit(&fitted, set, &args, &err));
    judge(&fitted, 100, 120, &later);
    ck_assert_uint_eq(later.positives, 5);
    ck_assert_double_eq_tol(later.average_precision, 1, 1e-12);
    ck_assert_double_eq(later.skip_recall, 1);
    ck_assert_double_eq(later.skip_share, 0.75);
    reach_model_release(&fitted);
}

/* Half of the programs that listen are positive, and so the chance that one is follows the weights.
 */
START_TEST(an_example_counts_as_often_as_its_weight_says)
{
    struct reach_args args = {800, 1, .recall = 0.9};
    struct reach_model fitted = {0};
    struct reach_metrics own;

    add_programs(800, 8);
    for (size_t i = 4; i < 800; i += 8)
        reach_set_weigh(set, i, 2);
    assert_ok(reach_fit(&fitted, set, &args, &err));
    ck_assert_double_eq_tol(judge(&fitted, 0, 800, &own).chance, 1.0 / 3, 0.03);
    ck_assert_double_eq_tol(own.skip_share, 6.0 / 9, 1e-12);
    reach_model_release(&fitted);
}

START_TEST(a_program_with_a_call_that_training_never_saw_may_not_be_skipped)
{
    struct reach_model fitted = {0};
    struct reach_metrics own;

    add("bind$inet(0x1)\n", 0);
    add_programs(100, 4);
    add("bind$inet(0x7)\nclose(0x9)\n", 0);
    add("close(0x1)\nbind$unix(0x1)\n", 0);
    assert_ok(reach_fit(&fitted, set,
                        &(struct reach_args){101, 1, .recall = 0.9, .no_encoder = true}, &err));
    ck_assert(judge(&fitted, 101, 102, &own).skip);
    ck_assert(!judge(&fitted, 102, 103, &own).skip);
    reach_model_release(&fitted);
}

static bool stop_after(void *context, size_t done, size_t total, struct error *failure)
{
    size_t *left = context;

    ck_assert_uint_le(done, total);
    return --*left > 0 || error_set(failure, ERROR_CANCELLED, "stopped");
}

START_TEST(a_callback_stops_a_fit_at_once)
{
    size_t left = _i == 0 ? 1 : 250; /* in the first fold, or in a later fit */
    struct reach_args args = {100, 1, .recall = 0.9, .progress = {stop_after, &left}};
    struct reach_model fitted = {0};

    add_programs(100, 4);
    assert_fails(reach_fit(&fitted, set, &args, &err), ERROR_CANCELLED, "stopped");
    ck_assert_uint_eq(left, 0);
    reach_model_release(&fitted);
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("reach");
    TCase *tcase = test_case(suite, "features");

    tcase_add_test(tcase, spelling_addresses_and_unrelated_calls_change_no_feature);
    tcase_add_test(tcase, makers_and_earlier_users_change_features);
    tcase_add_test(tcase, a_call_has_a_bounded_number_of_distinct_features);
    tcase_add_test(tcase, tags_and_strings_count_at_any_depth);
    tcase_add_test(tcase, version_1_of_the_features_never_changes);

    tcase = test_case(suite, "trainer");
    tcase_add_checked_fixture(tcase, start, stop);
    tcase_add_test(tcase, only_a_new_call_needs_the_encoder);
    tcase_add_test(tcase, a_fit_on_earlier_examples_predicts_later_ones);
    tcase_add_test(tcase, an_example_counts_as_often_as_its_weight_says);
    tcase_add_test(tcase, a_program_with_a_call_that_training_never_saw_may_not_be_skipped);
    tcase_add_loop_test(tcase, a_callback_stops_a_fit_at_once, 0, 2);
    return suite;
}
