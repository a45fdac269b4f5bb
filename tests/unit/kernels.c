/*
 * Every kernel set and both sources of products, against textbook formulas in double precision, at
 * sizes that leave a remainder everywhere. Gradients are checked against finite differences.
 */
#include "testing.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/kernels/attention.h"
#include "syzencoder/kernels/norm.h"

#include <math.h>
#include <stdlib.h>

enum { GUARD = 16 };

static const struct backend_settings variants[] = {
    {1, KERNELS_PORTABLE, PRODUCTS_OWN},
    {3, KERNELS_PORTABLE, PRODUCTS_ONEDNN},
    {3, KERNELS_AUTO, PRODUCTS_OWN},
    {16, KERNELS_AUTO, PRODUCTS_ONEDNN},
};

static const struct linear_shape {
    size_t rows, inputs, outputs;
} linear_shapes[] = {
    {4, 1, 1},     {8, 7, 17},    {12, 64, 64},   {20, 65, 63},
    {28, 385, 65}, {44, 771, 33}, {388, 19, 130}, {380, 3, 5},
};

static struct backend *backend;
static struct core *core;
static struct error err;
static uint64_t seed = 1;
static void *allocations[1024];
static size_t allocation_count;

static void start(int variant)
{
    assert_ok(backend =
                  backend_new(&variants[variant], &(struct backend_bounds){3072, 200, 70}, &err));
    core = core_acquire(backend);
}

static void stop(void)
{
    core_release(core);
    backend_free(backend);
    while (allocation_count > 0)
        free(allocations[--allocation_count]);
}

static void *scratch(size_t count, size_t size)
{
    ck_assert_uint_lt(allocation_count, COUNT_OF(allocations));
    return allocations[allocation_count++] = calloc(count, size);
}

static float *noise(size_t count, float reach)
{
    float *values = scratch(count, sizeof *values);

    for (size_t i = 0; i < count; i++)
        values[i] = random_between(&seed, -reach, reach);
    return values;
}

/* NaN shows both a value that was never written and a write past the end. */
static float *output(size_t count)
{
    float *values = scratch(count + GUARD, sizeof *values);

    for (size_t i = 0; i < count + GUARD; i++)
        values[i] = NAN;
    return values;
}

static double *doubles(const float *values, size_t count)
{
    double *wide = scratch(count, sizeof *wide);

    for (size_t i = 0; values && i < count; i++)
        wide[i] = values[i];
    return wide;
}

static void assert_close(const float *actual, const double *expected, size_t count, double bound)
{
    for (size_t i = 0; i < count; i++) {
        if (!(fabs(actual[i] - expected[i]) <= bound))
            ck_abort_msg("value %zu of %zu is %g, not %g", i, count, actual[i], expected[i]);
    }
    for (size_t i = count; i < count + GUARD; i++)
        ck_assert_msg(isnan(actual[i]), "wrote past the end");
}

/* Checks `gradient` as that of Σ pull × function(in), at a sample of places. */
static void assert_gradient(const float *gradient, void (*function)(double *, const double *),
                            const float *in, size_t in_count, const float *pull, size_t out_count)
{
    double *x = doubles(in, in_count);
    double *above = doubles(NULL, out_count);
    double *below = doubles(NULL, out_count);

    for (int trial = 0; trial < 24; trial++) {
        size_t at = trial == 0 ? in_count - 1 : random_below(&seed, in_count);
        double slope = 0;

        x[at] = in[at] + 1e-5;
        function(above, x);
        x[at] = in[at] - 1e-5;
        function(below, x);
        x[at] = in[at];
        for (size_t i = 0; i < out_count; i++)
            slope += pull[i] * (above[i] - below[i]) / 2e-5;
        ck_assert_double_eq_tol(gradient[at], slope, 2e-5 * (1 + fabs(slope)));
    }
}

static double reference_gelu(double x)
{
    return 0.5 * x * (1 + erf(x / sqrt(2)));
}

static struct linear_weights random_linear(struct linear_shape s)
{
    return (struct linear_weights){noise(s.outputs * s.inputs, 2 / sqrtf((float)s.inputs)),
                                   noise(s.outputs, 1), s.outputs, s.inputs};
}

static double *reference_linear(const struct linear_weights *w, const float *in, size_t rows)
{
    double *out = doubles(NULL, rows * w->outputs);

    for (size_t i = 0; i < rows * w->outputs; i++) {
        size_t row = i / w->outputs;
        size_t column = i % w->outputs;

        out[i] = w->bias[column];
        for (size_t k = 0; k < w->inputs; k++)
            out[i] += (double)in[row * w->inputs + k] * w->weights[column * w->inputs + k];
    }
    return out;
}

static void apply_once(struct linear *linear, const struct linear_call *call)
{
    assert_ok(linear);
    assert_ok(linear_apply(core, linear, call, &err));
    linear_free(linear);
}

static struct quantized_rows *room_for(size_t rows, size_t inputs)
{
    struct quantized_rows *room = scratch(1, sizeof *room);

    room->bytes = scratch(rows, quantized_width(inputs));
    room->scales = scratch(rows, sizeof *room->scales);
    return room;
}

START_TEST(linear_adds_bias_and_residual_then_gelu)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights w = random_linear(s);
        size_t count = s.rows * s.outputs;
        struct linear_call call = {output(count),
                                   noise(s.rows * s.inputs, 1),
                                   s.rows,
                                   .residual = noise(count, 8),
                                   .before_gelu = output(count),
                                   .gelu = true};
        double *expected = reference_linear(&w, call.in, s.rows);

        apply_once(linear_new(core, &w, &err), &call);
        for (size_t j = 0; j < count; j++)
            expected[j] += call.residual[j];
        assert_close(call.before_gelu, expected, count, 5e-6);
        for (size_t j = 0; j < count; j++)
            expected[j] = reference_gelu(call.before_gelu[j]);
        assert_close(call.out, expected, count, 6e-7);
    }
}
END_TEST

START_TEST(backward_linear_transposes_and_applies_the_slope_of_gelu)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights w = random_linear(s);
        size_t count = s.rows * s.inputs;
        struct linear_call call = {output(count), noise(s.rows * s.outputs, 1), s.rows,
                                   .gelu_slope_at = noise(count, 8)};
        double *expected = doubles(NULL, count);

        apply_once(linear_new_backward(core, &w, &err), &call);
        for (size_t j = 0; j < count; j++) {
            double x = call.gelu_slope_at[j];

            for (size_t k = 0; k < s.outputs; k++) {
                expected[j] += (double)call.in[j / s.inputs * s.outputs + k] *
                               w.weights[k * s.inputs + j % s.inputs];
            }
            expected[j] *= (reference_gelu(x + 1e-5) - reference_gelu(x - 1e-5)) / 2e-5;
        }
        assert_close(call.out, expected, count, 1e-5);
    }
}
END_TEST

START_TEST(int8_is_close_despite_an_offset_and_a_huge_channel)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights w = random_linear(s);
        float *in = noise((s.rows + 64) * s.inputs, 1);
        struct linear_call call = {output(s.rows * s.outputs), in, s.rows,
                                   room_for(s.rows, s.inputs), .gelu = false};

        for (size_t j = 0; j < (s.rows + 64) * s.inputs; j++)
            in[j] = 20 + in[j] * (j % s.inputs == 50 ? 20.0F : 1.0F);
        apply_once(linear_new_int8(core, &w, in + s.rows * s.inputs, 64, &err), &call);
        assert_close(call.out, reference_linear(&w, in, s.rows), s.rows * s.outputs, 0.1);
    }
}
END_TEST

/* A lone value rotates into a flat row, so every weight and nearly every input is at its limit. */
START_TEST(int8_does_not_saturate)
{
    enum { ROWS = 4, INPUTS = 3072, OUTPUTS = 2 };
    start(_i);
    float *weights = scratch(OUTPUTS * INPUTS, sizeof *weights);
    float *in = scratch(ROWS * INPUTS, sizeof *in);
    float *zeros = scratch(INPUTS, sizeof *zeros);
    struct linear_weights w = {weights, zeros, OUTPUTS, INPUTS};
    struct linear_call call = {output(ROWS * OUTPUTS), in, ROWS, room_for(ROWS, INPUTS),
                               .gelu = false};

    for (size_t k = 0; k < INPUTS; k += 64) {
        weights[k] = 1;
        weights[INPUTS + k] = -1;
        for (size_t row = 0; row < ROWS; row++)
            in[row * INPUTS + k] = k == 0 ? -1 : 1;
    }
    apply_once(linear_new_int8(core, &w, zeros, 1, &err), &call);
    assert_close(call.out, reference_linear(&w, in, ROWS), ROWS * OUTPUTS, 0.8);
}
END_TEST

static struct norm the_norm;
static size_t norm_rows = 11;

static void reference_norm(double *out, const double *in)
{
    size_t n = the_norm.width;

    for (size_t row = 0; row < norm_rows; row++, in += n, out += n) {
        double mean = 0;
        double variance = the_norm.epsilon;

        for (size_t i = 0; i < n; i++)
            mean += in[i] / (double)n;
        for (size_t i = 0; i < n; i++)
            variance += (in[i] - mean) * (in[i] - mean) / (double)n;
        for (size_t i = 0; i < n; i++)
            out[i] = (in[i] - mean) / sqrt(variance) * the_norm.gain[i] + the_norm.bias[i];
    }
}

START_TEST(norm_matches_forward_and_backward)
{
    static const size_t widths[] = {1, 7, 8, 9, 100, 768};

    start(_i);
    for (const size_t *width = widths; width < widths + COUNT_OF(widths); width++) {
        size_t count = norm_rows * *width;
        struct norm_call call = {output(count), noise(count, 3), norm_rows, .reader = NULL};
        double *expected = doubles(NULL, count);
        float *pull = noise(count, 1);
        float *gradient = memcpy(output(count), pull, count * sizeof *pull);

        the_norm = (struct norm){noise(*width, 2), noise(*width, 2), *width, 0.01F};
        norm_forward(core, &the_norm, &call);
        reference_norm(expected, doubles(call.in, count));
        assert_close(call.out, expected, count, 5e-6);
        norm_backward(core, &the_norm, gradient, call.in, norm_rows);
        assert_gradient(gradient, reference_norm, call.in, count, pull, count);
    }
}
END_TEST

static struct attention the_attention;

static void reference_query(double *out, const double *qkv, struct span rows, size_t row,
                            size_t head)
{
    size_t size = the_attention.head_size;
    size_t width = the_attention.heads * size;
    const double *query = qkv + row * 3 * width + head * size;
    double total = 0;

    out += row * width + head * size;
    memset(out, 0, size * sizeof *out);
    for (size_t other = rows.start; other < rows.end; other++) {
        const double *key = qkv + (other * 3 + 1) * width + head * size;
        double score = 0;

        for (size_t k = 0; k < size; k++)
            score += query[k] * key[k];
        score = exp(score / sqrt((double)size));
        total += score;
        for (size_t k = 0; k < size; k++)
            out[k] += score * key[width + k];
    }
    for (size_t k = 0; k < size; k++)
        out[k] /= total;
}

static void reference_attention(double *out, const double *qkv)
{
    for (size_t i = 0; i < the_attention.sequence_count * the_attention.heads; i++) {
        struct span rows = the_attention.sequences[i / the_attention.heads];

        for (size_t row = rows.start; row < rows.end; row++)
            reference_query(out, qkv, rows, row, i % the_attention.heads);
    }
}

START_TEST(attention_matches_forward_and_backward)
{
    static const struct {
        size_t heads, head_size, count;
        struct span sequences[4];
        float reach;
    } cases[] = {
        {1, 1, 1, {{0, 1}}, 1},    {3, 5, 4, {{0, 1}, {1, 18}, {18, 34}, {34, 83}}, 2},
        {1, 64, 1, {{0, 103}}, 2}, {2, 70, 2, {{0, 8}, {8, 23}}, 2},
        {1, 16, 1, {{0, 200}}, 3},
    };

    start(_i);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t count =
            cases[i].sequences[cases[i].count - 1].end * cases[i].heads * cases[i].head_size;
        float *out = output(count);
        float *gradient = output(3 * count);
        float *pull = noise(count, 1);
        double *expected = doubles(NULL, count);

        the_attention = (struct attention){noise(3 * count, cases[i].reach),
                                           cases[i].sequences,
                                           cases[i].count,
                                           cases[i].heads,
                                           cases[i].head_size,
                                           false};
        attention_forward(core, out, &the_attention);
        reference_attention(expected, doubles(the_attention.qkv, 3 * count));
        assert_close(out, expected, count, 1e-5);

        the_attention.approximate = true;
        attention_forward(core, out = output(count), &the_attention);
        assert_close(out, expected, count, 3e-3);

        attention_backward(core, gradient, pull, &the_attention);
        assert_close(gradient, doubles(gradient, 3 * count), 3 * count, 0);
        assert_gradient(gradient, reference_attention, the_attention.qkv, 3 * count, pull, count);
    }
}
END_TEST

START_TEST(attention_survives_scores_that_would_overflow)
{
    static const float qkv[] = {99, 99, 99, 99, 1, -2, -99, -99, -99, -99, 2, 2};
    static const double expected[] = {1, -2, 2, 2};

    start(_i);
    for (int approximate = 0; approximate <= 1; approximate++) {
        float *out = output(4);

        attention_forward(core, out,
                          &(struct attention){qkv, &(struct span){0, 2}, 1, 1, 2, approximate});
        assert_close(out, expected, 4, 2e-4);
    }
}
END_TEST

/* 32,767 / 199 is 164.66, so each weight is rounded up. */
START_TEST(rounded_weights_still_sum_to_one)
{
    enum { LENGTH = 199 };
    float qkv[LENGTH][6] = {0};
    float out[LENGTH][2];

    start(_i);
    for (size_t row = 0; row < LENGTH; row++)
        qkv[row][4] = 1;
    attention_forward(core, *out,
                      &(struct attention){*qkv, &(struct span){0, LENGTH}, 1, 1, 2, true});
    ck_assert_float_eq_tol(out[LENGTH - 1][0], 1, 1e-4);
}
END_TEST

START_TEST(rounding_attention_does_not_hide_a_nan)
{
    start(_i);
    for (size_t spoiled = 0; spoiled < 6; spoiled += 2) {
        float *qkv = noise(6, 1);
        float out[2] = {0};

        qkv[spoiled] = NAN;
        attention_forward(core, out, &(struct attention){qkv, &(struct span){0, 1}, 1, 1, 2, true});
        ck_assert(isnan(out[0]));
    }
}
END_TEST

Suite *test_suite(void)
{
    const TTest *tests[] = {
        linear_adds_bias_and_residual_then_gelu,
        backward_linear_transposes_and_applies_the_slope_of_gelu,
        int8_is_close_despite_an_offset_and_a_huge_channel,
        int8_does_not_saturate,
        norm_matches_forward_and_backward,
        attention_matches_forward_and_backward,
        attention_survives_scores_that_would_overflow,
        rounded_weights_still_sum_to_one,
        rounding_attention_does_not_hide_a_nan,
    };
    Suite *suite = suite_create("kernels");
    TCase *tcase = test_case(suite, "kernels");

    tcase_add_checked_fixture(tcase, NULL, stop);
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        tcase_add_loop_test(tcase, tests[i], 0, COUNT_OF(variants));
    return suite;
}
