/*
 * Every kernel set and both sources of matmuls, against textbook formulas in double precision, at
 * sizes that leave a remainder everywhere. Gradients are checked against finite differences.
 */
#include "testing.h"

#include "../../src/kernels/kernels.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/kernels/attention.h"
#include "syzencoder/kernels/gemm.h"
#include "syzencoder/kernels/learning.h"
#include "syzencoder/kernels/norm.h"
#include "syzencoder/kernels/scan.h"

#include <math.h>
#include <stdlib.h>

enum { GUARD = 16 };

/* From the oldest instruction set to the newest, so a processor runs a prefix of these. */
static const struct backend_settings variants[] = {
    {1, KERNELS_PORTABLE, MATMUL_OWN}, {3, KERNELS_PORTABLE, MATMUL_ONEDNN},
    {3, KERNELS_AVX2, MATMUL_OWN},     {16, KERNELS_AVX2, MATMUL_ONEDNN},
    {2, KERNELS_AVX512, MATMUL_OWN},   {5, KERNELS_AVX512, MATMUL_ONEDNN},
    {2, KERNELS_VNNI, MATMUL_OWN},
};

static const struct linear_shape {
    size_t rows, inputs, outputs;
} linear_shapes[] = {
    {4, 1, 1},     {8, 7, 17},    {12, 64, 64},   {20, 65, 63},
    {28, 385, 65}, {44, 771, 33}, {388, 19, 130}, {380, 3, 5},
};

static struct backend *backend;
static struct compute_context *ctx;
static struct error err;
static struct random chance = {1};
static void *allocations[1024];
static size_t allocation_count;

static void start(int variant)
{
    assert_ok(backend =
                  backend_new(&variants[variant], &(struct backend_bounds){3072, 200, 70}, &err));
    ctx = compute_acquire(backend);
}

static void stop(void)
{
    compute_release(ctx);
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
        values[i] = random_between(&chance, -reach, reach);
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

static float *output_from(const float *values, size_t count)
{
    return memcpy(output(count), values, count * sizeof *values);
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

/* Checks `gradient` as that of Σ dout × function(in), at a sample of places. */
static void assert_gradient(const float *gradient, void (*function)(double *, const double *),
                            const float *in, size_t in_count, const float *dout, size_t out_count)
{
    double *x = doubles(in, in_count);
    double *above = doubles(NULL, out_count);
    double *below = doubles(NULL, out_count);

    for (int trial = 0; trial < 24; trial++) {
        size_t at = trial == 0 ? in_count - 1 : random_below(&chance, in_count);
        double slope = 0;

        x[at] = in[at] + 1e-5;
        function(above, x);
        x[at] = in[at] - 1e-5;
        function(below, x);
        x[at] = in[at];
        for (size_t i = 0; i < out_count; i++)
            slope += dout[i] * (above[i] - below[i]) / 2e-5;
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

static void apply_once(struct linear *linear, const struct linear_args *args)
{
    assert_ok(linear);
    assert_ok(linear_apply(ctx, linear, args, &err));
    linear_free(linear);
}

static struct sequence_rows one_sequence(size_t rows)
{
    struct span *span = scratch(1, sizeof *span);

    span->end = rows;
    return (struct sequence_rows){span, 1};
}

static struct converted_rows *room_for(size_t rows, size_t inputs)
{
    struct converted_rows *room = scratch(1, sizeof *room);

    room->bytes = scratch(2 * rows, converted_row_size(PRECISION_BF16, inputs));
    room->scales = scratch(2 * rows, sizeof *room->scales);
    room->sequences = one_sequence(rows);
    return room;
}

START_TEST(linear_adds_bias_and_residual_then_gelu)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights w = random_linear(s);
        size_t count = s.rows * s.outputs;
        struct linear_args args = {output(count),
                                   noise(s.rows * s.inputs, 1),
                                   s.rows,
                                   .residual = noise(count, 8),
                                   .before_gelu = output(count),
                                   .gelu = true};
        double *expected = reference_linear(&w, args.in, s.rows);

        apply_once(linear_new(ctx, &w, &err), &args);
        for (size_t j = 0; j < count; j++)
            expected[j] += args.residual[j];
        assert_close(args.before_gelu, expected, count, 5e-6);
        for (size_t j = 0; j < count; j++)
            expected[j] = reference_gelu(args.before_gelu[j]);
        assert_close(args.out, expected, count, 6e-7);
    }
}
END_TEST

/* Rounds to 8 significant bits, with a tie to even. */
static float *rounded_to_bf16(const float *values, size_t count)
{
    float *rounded = scratch(count, sizeof *rounded);

    for (size_t i = 0; i < count; i++) {
        int exponent;
        double fraction = frexpf(values[i], &exponent);

        rounded[i] = (float)ldexp(nearbyint(256 * fraction), exponent - 8);
    }
    return rounded;
}

START_TEST(bf16_rounds_both_sides_and_sums_in_f32)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights w = random_linear(s);
        struct linear_args args = {output(s.rows * s.outputs), noise(s.rows * s.inputs, 1), s.rows,
                                   .converted = room_for(s.rows, s.inputs)};

        apply_once(linear_new_bf16(ctx, &w, &err), &args);
        w.weights = rounded_to_bf16(w.weights, s.outputs * s.inputs);
        assert_close(args.out,
                     reference_linear(&w, rounded_to_bf16(args.in, s.rows * s.inputs), s.rows),
                     s.rows * s.outputs, 5e-6);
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
        struct linear_args args = {output(count), noise(s.rows * s.outputs, 1), s.rows,
                                   .gelu_slope_at = noise(count, 8)};
        double *expected = doubles(NULL, count);

        apply_once(linear_new_backward(ctx, &w, &err), &args);
        for (size_t j = 0; j < count; j++) {
            double x = args.gelu_slope_at[j];

            for (size_t k = 0; k < s.outputs; k++) {
                expected[j] += (double)args.in[j / s.inputs * s.outputs + k] *
                               w.weights[k * s.inputs + j % s.inputs];
            }
            expected[j] *= (reference_gelu(x + 1e-5) - reference_gelu(x - 1e-5)) / 2e-5;
        }
        assert_close(args.out, expected, count, 1e-5);
    }
}
END_TEST

START_TEST(a_repacked_linear_has_only_its_new_weights)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights old = random_linear(s), w = random_linear(s);
        struct linear *forward = linear_new(ctx, &old, &err);
        struct linear *backward = linear_new_backward(ctx, &old, &err);
        float *in = noise(s.rows * s.inputs, 1), *out = output(s.rows * s.outputs);
        float *back = output(s.rows * s.inputs), *fresh = output(s.rows * s.inputs);

        assert_ok(forward && linear_repack(ctx, forward, &w, &err));
        assert_ok(backward && linear_repack(ctx, backward, &w, &err));
        apply_once(forward, &(struct linear_args){out, in, .rows = s.rows});
        assert_close(out, reference_linear(&w, in, s.rows), s.rows * s.outputs, 5e-6);
        apply_once(backward, &(struct linear_args){back, out, .rows = s.rows});
        apply_once(linear_new_backward(ctx, &w, &err),
                   &(struct linear_args){fresh, out, .rows = s.rows});
        assert_close(back, doubles(fresh, s.rows * s.inputs), s.rows * s.inputs, 0);
    }
}
END_TEST

static double entry_of(struct gemm_operand matrix, size_t row, size_t rows, size_t column,
                       size_t columns)
{
    return matrix.values[matrix.transposed ? column * rows + row : row * columns + column];
}

static void check_gemm(struct gemm p)
{
    size_t count = p.M * p.N;

    p.out = p.accumulate ? output_from(noise(count, 1), count) : output(count);

    double *expected = doubles(p.accumulate ? p.out : NULL, count);
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < p.K; k++) {
            expected[i] +=
                entry_of(p.left, i / p.N, p.M, k, p.K) * entry_of(p.right, k, p.K, i % p.N, p.N);
        }
    }
    assert_ok(gemm(ctx, &p, &err));
    assert_close(p.out, expected, count, 3e-7 * (double)(p.K + 1));
}

START_TEST(gemm_transposes_and_accumulates_across_tiles)
{
    static const size_t shapes[][3] = {
        {1, 1, 1}, {3, 5, 700}, {131, 67, 9}, {801, 3, 7}, {2, 1601, 5}};

    start(_i);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        size_t M = shapes[i][0], N = shapes[i][1], K = shapes[i][2];
        const float *left = noise(M * K, 1), *right = noise(K * N, 1);

        for (int way = 0; way < 8; way++)
            check_gemm((struct gemm){NULL, {left, way & 1}, {right, way & 2}, M, N, K, way & 4});
    }
}
END_TEST

START_TEST(column_sums_are_added)
{
    static const size_t shapes[][2] = {{1, 1}, {0, 5}, {37, 64}, {5, 131}};

    start(_i);
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        size_t rows = shapes[i][0], width = shapes[i][1];
        float *matrix = noise(rows * width + 1, 1), *sums = output_from(noise(width, 1), width);
        double *expected = doubles(sums, width);

        for (size_t j = 0; j < rows * width; j++)
            expected[j % width] += matrix[j];
        add_column_sums(ctx, sums, matrix, rows, width);
        assert_close(sums, expected, width, 5e-6);
    }
}
END_TEST

enum { SCAN_ROWS = 203, SCAN_COLUMNS = 213, SCAN_WIDTH = 37, SCAN_FIRST = 21 };

static void count_visit(void *visits, size_t row, size_t column)
{
    ((uint8_t *)visits)[row * SCAN_COLUMNS + column]++;
}

START_TEST(a_scan_visits_the_products_that_reach_a_floor)
{
    start(_i);
    float *rows = noise((size_t)SCAN_ROWS * SCAN_WIDTH, 1), *floors = noise(SCAN_ROWS, 8);
    float *plain = noise((size_t)SCAN_COLUMNS * SCAN_WIDTH, 1);
    uint8_t *visits = scratch(SCAN_ROWS, SCAN_COLUMNS);
    struct scan_columns columns = {.width = SCAN_WIDTH};

    for (size_t column = 0; column < SCAN_COLUMNS; column++)
        assert_ok(scan_columns_add(&columns, plain + column * SCAN_WIDTH, &err));
    compute_release(ctx);
    scan_products(backend, &(struct scan){rows, SCAN_ROWS, &columns, SCAN_FIRST, floors,
                                          count_visit, visits});
    ctx = compute_acquire(backend);
    scan_columns_release(&columns);
    for (size_t i = 0; i < (size_t)SCAN_ROWS * SCAN_COLUMNS; i++) {
        size_t row = i / SCAN_COLUMNS, column = i % SCAN_COLUMNS;
        double excess = -floors[row];

        for (size_t k = 0; k < SCAN_WIDTH; k++)
            excess += (double)rows[row * SCAN_WIDTH + k] * plain[column * SCAN_WIDTH + k];
        if (visits[i] != (excess > 0 && column >= SCAN_FIRST))
            ck_assert_msg(visits[i] < 2 && fabs(excess) < 1e-5, "row %zu, column %zu", row, column);
    }
}
END_TEST

START_TEST(gelu_matches_forward_and_backward)
{
    enum { COUNT = 8192 + 21 };
    start(_i);
    float *in = noise(COUNT, 8), *out = output(COUNT);
    float *gradient = output_from(noise(COUNT, 1), COUNT);
    double *values = doubles(NULL, COUNT), *slopes = doubles(gradient, COUNT);

    for (size_t i = 0; i < COUNT; i++) {
        values[i] = reference_gelu(in[i]);
        slopes[i] *= (reference_gelu(in[i] + 1e-5) - reference_gelu(in[i] - 1e-5)) / 2e-5;
    }
    gelu_forward(ctx, out, in, COUNT);
    assert_close(out, values, COUNT, 6e-7);
    gelu_backward(ctx, gradient, in, COUNT);
    assert_close(gradient, slopes, COUNT, 2e-6);
}
END_TEST

START_TEST(rough_gelu_is_within_its_bound)
{
    enum { ROWS = 100, COUNT = ROWS * BLOCK_COLUMNS };
    struct kernels kernels;

    start(_i);
    float *in = noise(COUNT, 8), *out = output(COUNT);
    double *expected = doubles(NULL, COUNT);

    in[0] = -1e30F;
    for (size_t i = 0; i < COUNT; i++)
        expected[i] = reference_gelu(in[i]);
    kernels_init(&kernels, variants[_i].kernels);
    for (size_t at = 0; at < COUNT; at += BLOCK_COLUMNS) {
        struct tile_finish tile = {1, BLOCK_COLUMNS, &at, .gelu = true, .rough = true, .out = out};

        kernels.finish(&tile, in + at, (struct span){0, 1});
    }
    assert_close(out, expected, COUNT, 2e-6);
}
END_TEST

/* Replaces `logits` with the gradient of the weighted loss, and returns the loss. */
static double reference_cross_entropy(double *logits, const struct cross_entropy *args, size_t row)
{
    size_t target = args->targets[row];
    double total = 0, loss = -logits[target] - args->bias[target];

    for (size_t i = 0; i < args->classes; i++)
        total += logits[i] = exp(logits[i] + args->bias[i]);
    for (size_t i = 0; i < args->classes; i++)
        logits[i] = args->weight * (logits[i] / total - (i == target));
    return loss + log(total);
}

START_TEST(cross_entropy_gives_losses_and_gradients)
{
    enum { ROWS = 3 };
    static const uint32_t widths[] = {1, 7, 16, 17, 1003};

    start(_i);
    for (const uint32_t *width = widths; width < widths + COUNT_OF(widths); width++) {
        size_t count = ROWS * (size_t)*width;
        uint32_t targets[ROWS] = {0, *width / 2, *width - 1};
        struct cross_entropy args = {output(ROWS),
                                     output_from(noise(count, 9), count),
                                     noise(*width, 2),
                                     targets,
                                     ROWS,
                                     *width,
                                     .weight = 0.25F};
        double losses[ROWS];

        /* Too large for exp() in single precision. */
        args.logits[0] += 100;

        double *gradients = doubles(args.logits, count);
        for (size_t row = 0; row < ROWS; row++)
            losses[row] = reference_cross_entropy(gradients + row * *width, &args, row);
        cross_entropy(ctx, &args);
        assert_close(args.losses, losses, ROWS, 5e-6);
        assert_close(args.logits, gradients, count, 2e-7);
    }
}
END_TEST

START_TEST(adamw_moves_the_weights_and_clears_the_gradients)
{
    enum { COUNT = 8192 + 21 };
    start(_i);
    struct adamw s = {.values = output_from(noise(COUNT, 1), COUNT),
                      .gradients = output_from(noise(COUNT, 2), COUNT),
                      .first_moments = output_from(noise(COUNT, 1), COUNT),
                      .second_moments = output_from(noise(COUNT, 1), COUNT),
                      COUNT,
                      .gradient_scale = 0.5F,
                      .beta1 = 0.875F,
                      .beta2 = 0.75F,
                      .epsilon = 0.125F,
                      .shrink = 0.9375F,
                      .first_scale = 0.25F,
                      .second_scale = 3};
    double *values = doubles(s.values, COUNT), *means = doubles(s.first_moments, COUNT);
    double *squares = doubles(NULL, COUNT);

    for (size_t i = 0; i < COUNT; i++) {
        double gradient = s.gradients[i] / 2;

        s.second_moments[i] = fabsf(s.second_moments[i]);
        means[i] += (gradient - means[i]) / 8;
        squares[i] = s.second_moments[i] + (gradient * gradient - s.second_moments[i]) / 4;
        values[i] -= values[i] / 16 + means[i] / 4 / (sqrt(3 * squares[i]) + 0.125);
    }
    adamw_update(ctx, &s);
    assert_close(s.values, values, COUNT, 5e-7);
    assert_close(s.first_moments, means, COUNT, 2e-7);
    assert_close(s.second_moments, squares, COUNT, 2e-7);
    assert_close(s.gradients, doubles(NULL, COUNT), COUNT, 0);
}
END_TEST

/* What `dropout` multiplies each place by. */
static float *mask_of(struct dropout dropout, size_t rows, size_t width)
{
    float *mask = output(rows * width);

    for (size_t i = 0; i < rows * width; i++)
        mask[i] = 1;
    dropout_apply(ctx, dropout, mask, mask, rows, width);
    return mask;
}

/* That the share of places which both masks drop is `expected`, within five standard errors. */
static void assert_both_drop(const float *one, const float *other, size_t count, double expected)
{
    size_t both = 0;

    for (size_t i = 0; i < count; i++)
        both += one[i] == 0 && other[i] == 0;
    ck_assert_double_eq_tol((double)both / (double)count, expected,
                            5 * sqrt(expected / (double)count));
}

START_TEST(dropout_drops_its_share_independently_and_scales_the_rest)
{
    enum { ROWS = 403, WIDTH = 131, COUNT = ROWS * WIDTH };
    struct dropout dropout = {0.2F, 7};

    start(_i);
    float *mask = mask_of(dropout, ROWS, WIDTH), *in = noise(COUNT, 1), *out = output(COUNT);
    double *expected = doubles(in, COUNT);

    assert_both_drop(mask, mask, COUNT, 0.2);
    assert_both_drop(mask, mask + 1, COUNT - 1, 0.04);
    assert_both_drop(mask, mask + WIDTH, COUNT - WIDTH, 0.04);
    assert_both_drop(mask, mask_of(dropout_branch(dropout, 0), ROWS, WIDTH), COUNT, 0.04);

    dropout_apply(ctx, (struct dropout){0}, out, in, ROWS, WIDTH);
    assert_close(out, expected, COUNT, 0);
    for (size_t i = 0; i < COUNT; i++)
        expected[i] *= mask[i] == 0 ? 0 : 1.25;
    dropout_apply(ctx, dropout, out, in, ROWS, WIDTH);
    assert_close(out, expected, COUNT, 1e-7);
}
END_TEST

/* The forward pass drops inside the linear, and the backward pass with dropout_apply(). */
START_TEST(a_linear_drops_the_same_places_and_spares_the_residual)
{
    start(_i);
    for (size_t i = 0; i < COUNT_OF(linear_shapes); i++) {
        struct linear_shape s = linear_shapes[i];
        struct linear_weights w = random_linear(s);
        size_t count = s.rows * s.outputs;
        struct linear_args args = {output(count), noise(s.rows * s.inputs, 1), s.rows,
                                   .dropout = {0.3F, i}, .residual = noise(count, 1)};
        double *expected = reference_linear(&w, args.in, s.rows);
        const float *mask = mask_of(args.dropout, s.rows, s.outputs);

        for (size_t j = 0; j < count; j++)
            expected[j] = expected[j] * mask[j] + args.residual[j];
        apply_once(linear_new(ctx, &w, &err), &args);
        assert_close(args.out, expected, count, 1e-5);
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
        struct linear_args args = {output(s.rows * s.outputs), in, s.rows,
                                   room_for(s.rows, s.inputs), .gelu = false};

        for (size_t j = 0; j < (s.rows + 64) * s.inputs; j++)
            in[j] = 20 + in[j] * (j % s.inputs == 50 ? 20.0F : 1.0F);
        apply_once(linear_new_int8(ctx, &w, in + s.rows * s.inputs, one_sequence(64), &err), &args);
        assert_close(args.out, reference_linear(&w, in, s.rows), s.rows * s.outputs, 0.1);
    }
}
END_TEST

/*
 * A program's tokens share much, and so do their errors. What they share here has a norm of 16, and
 * steps are at least 0.001, so the nearest levels would leave a deviation of 16 × 0.001 / √12.
 */
START_TEST(int8_errors_cancel_on_what_rows_share)
{
    const struct linear_shape s = {256, 768, 70};
    start(_i);
    struct linear_weights w = random_linear(s);
    float *shared = noise(s.inputs, 1);
    float *in = noise(2 * s.rows * s.inputs, 1); /* the inputs, and then the samples */
    struct linear_args args = {output(s.rows * s.outputs), in, s.rows, room_for(s.rows, s.inputs),
                               .gelu = false};

    for (size_t j = 0; j < 2 * s.rows * s.inputs; j++)
        in[j] += shared[j % s.inputs] * (j / s.inputs < 3 * s.rows / 2 ? 1.0F : -1.0F);
    apply_once(linear_new_int8(ctx, &w, in + s.rows * s.inputs, one_sequence(s.rows), &err), &args);

    const double *expected = reference_linear(&w, in, s.rows);
    for (size_t column = 0; column < s.outputs; column++) {
        double error = 0;

        for (size_t j = column; j < s.rows * s.outputs; j += s.outputs)
            error += (args.out[j] - expected[j]) / (double)s.rows;
        ck_assert_double_eq_tol(error, 0, 0.004);
    }
}
END_TEST

/*
 * A weight of 1 at the start of each 64 rotates into equal weights, which are rounded exactly. So
 * all the error is the inputs': some thousandths in one row of bytes, and 255 times less in two.
 */
START_TEST(int8_reads_first_tokens_finely_wherever_they_lie)
{
    enum { ROWS = 412, TOKENS = 410, INPUTS = 128, OUTPUTS = 70 };
    static const size_t lengths[] = {1, 1, 2, 9, 1, 190, 1, 1, 13, 190, 1};
    struct span spans[COUNT_OF(lengths)];

    start(_i);
    float *weights = scratch(OUTPUTS * INPUTS, sizeof *weights);
    float *zeros = scratch(INPUTS, sizeof *zeros), *residual = noise(TOKENS * OUTPUTS, 1);
    struct linear_weights w = {weights, noise(OUTPUTS, 1), OUTPUTS, INPUTS};
    struct linear_args args = {output(ROWS * OUTPUTS), noise(ROWS * INPUTS, 1), ROWS,
                               room_for(ROWS, INPUTS), .gelu = false};

    for (size_t i = 0; i < OUTPUTS * INPUTS; i += 64)
        weights[i] = 1;
    for (size_t i = 0, row = 0; i < COUNT_OF(spans); row += lengths[i++])
        spans[i] = (struct span){row, row + lengths[i]};
    args.converted->sequences = (struct sequence_rows){spans, COUNT_OF(spans)};
    args.residual = memcpy(args.out, residual, TOKENS * OUTPUTS * sizeof *residual);
    apply_once(linear_new_int8(ctx, &w, zeros, one_sequence(1), &err), &args);

    double *expected = reference_linear(&w, args.in, TOKENS);
    for (size_t i = 0; i < TOKENS * OUTPUTS; i++)
        expected[i] += residual[i];
    assert_close(args.out, expected, TOKENS * OUTPUTS, 0.01);
    for (size_t i = 0; i < COUNT_OF(spans) * OUTPUTS; i++) {
        size_t at = spans[i / OUTPUTS].start * OUTPUTS + i % OUTPUTS;

        ck_assert_double_eq_tol(args.out[at], expected[at], 2e-5);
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
    struct linear_args args = {output(ROWS * OUTPUTS), in, ROWS, room_for(ROWS, INPUTS),
                               .gelu = false};

    for (size_t k = 0; k < INPUTS; k += 64) {
        weights[k] = 1;
        weights[INPUTS + k] = -1;
        for (size_t row = 0; row < ROWS; row++)
            in[row * INPUTS + k] = k == 0 ? -1 : 1;
    }
    apply_once(linear_new_int8(ctx, &w, zeros, one_sequence(1), &err), &args);
    assert_close(args.out, reference_linear(&w, in, ROWS), ROWS * OUTPUTS, 0.8);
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
        struct norm_args args = {output(count), noise(count, 3), norm_rows, .reader = NULL};
        double *expected = doubles(NULL, count);
        float *dout = noise(count, 1);
        float *gradient = output_from(dout, count);

        the_norm = (struct norm){noise(*width, 2), noise(*width, 2), *width, 0.01F};
        norm_forward(ctx, &the_norm, &args);
        reference_norm(expected, doubles(args.in, count));
        assert_close(args.out, expected, count, 5e-6);
        norm_backward(ctx, &the_norm,
                      &(struct norm_backward_args){gradient, args.in, .rows = norm_rows});
        assert_gradient(gradient, reference_norm, args.in, count, dout, count);
    }
}
END_TEST

/* The output is linear in the gain, whose gradient is thus dout times the normalised input. */
START_TEST(norm_adds_the_gradients_of_its_gain_and_bias)
{
    enum { WIDTH = 77 };
    size_t count = norm_rows * WIDTH;

    start(_i);
    float *in = noise(count, 3), *dout = noise(count, 1);
    struct norm_backward_args args = {output_from(dout, count),
                                      in,
                                      norm_rows,
                                      output_from(noise(WIDTH, 1), WIDTH),
                                      output_from(noise(WIDTH, 1), WIDTH),
                                      output(count)};
    double *gains = doubles(args.gain_gradient, WIDTH),
           *biases = doubles(args.bias_gradient, WIDTH);
    double *out = doubles(NULL, count);

    the_norm = (struct norm){noise(WIDTH, 2), noise(WIDTH, 2), WIDTH, 0.01F};
    reference_norm(out, doubles(in, count));
    for (size_t i = 0; i < count; i++) {
        size_t column = i % WIDTH;

        gains[column] += dout[i] * (out[i] - the_norm.bias[column]) / the_norm.gain[column];
        biases[column] += dout[i];
    }
    norm_backward(ctx, &the_norm, &args);
    assert_close(args.gain_gradient, gains, WIDTH, 3e-6);
    assert_close(args.bias_gradient, biases, WIDTH, 3e-6);
    assert_gradient(args.gradient, reference_norm, in, count, dout, count);
}
END_TEST

enum { MOST_DROPPING_KEYS = 55 };

static struct attention the_attention;
static const float *kept_weights; /* with dropout, [rows][heads][MOST_DROPPING_KEYS]: 0 or not */

static double dropout_factor(size_t row, size_t head, size_t key)
{
    if (the_attention.dropout.rate == 0)
        return 1;
    return (kept_weights[(row * the_attention.heads + head) * MOST_DROPPING_KEYS + key] != 0) /
           (1.0 - the_attention.dropout.rate);
}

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
        score *= dropout_factor(row, head, other - rows.start);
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
        float *dout = noise(count, 1);
        double *expected = doubles(NULL, count);

        the_attention = (struct attention){noise(3 * count, cases[i].reach),
                                           cases[i].sequences,
                                           cases[i].count,
                                           cases[i].heads,
                                           cases[i].head_size,
                                           .approximate = false};
        attention_forward(ctx, out, &the_attention);
        reference_attention(expected, doubles(the_attention.qkv, 3 * count));
        assert_close(out, expected, count, 1e-5);

        the_attention.approximate = true;
        attention_forward(ctx, out = output(count), &the_attention);
        assert_close(out, expected, count, 3e-3);

        attention_backward(ctx, gradient, dout, &the_attention);
        assert_close(gradient, doubles(gradient, 3 * count), 3 * count, 0);
        assert_gradient(gradient, reference_attention, the_attention.qkv, 3 * count, dout, count);
    }
}
END_TEST

/*
 * Keys have an offset and a wide channel, as BERT's do. In bytes a score's error is about 0.01, and
 * so each weight's is a hundredth of itself. Those errors mostly cancel in values within 1.
 */
START_TEST(attention_in_bytes_is_close_and_does_not_hide_a_nan)
{
    enum { HEADS = 2, SIZE = 64, WIDTH = HEADS * SIZE, ROWS = 330, COUNT = ROWS * WIDTH };
    static const struct span sequences[] = {{0, 131}, {131, ROWS}};

    start(_i);
    float *qkv = noise(3 * COUNT, 1), *out = output(COUNT);
    double *expected = doubles(NULL, COUNT);

    for (size_t i = 0; i < COUNT; i++) {
        float *key = qkv + (i / WIDTH * 3 + 1) * WIDTH + i % WIDTH;

        *key = 10 + *key * (i % SIZE == 7 ? 8.0F : 2.0F);
    }
    the_attention =
        (struct attention){qkv, sequences, 2, HEADS, SIZE, .approximate = true, .coarse = true};
    attention_forward(ctx, out, &the_attention);
    reference_attention(expected, doubles(qkv, 3 * COUNT));
    assert_close(out, expected, COUNT, 0.01);

    /* The first head's first query, and the second head's second key. */
    qkv[3] = qkv[4 * WIDTH + SIZE] = NAN;
    attention_forward(ctx, out, &the_attention);
    ck_assert(isnan(out[0]) && isnan(out[SIZE]));
}
END_TEST

/* Where each key's value is its own unit vector, attention's output is its weights. */
static const float *weights_kept_by(struct attention probe, size_t rows)
{
    size_t width = probe.heads * MOST_DROPPING_KEYS;
    float *qkv = scratch(rows * 3 * width, sizeof *qkv), *weights = output(rows * width);

    for (size_t i = 0; i < probe.sequence_count * probe.heads; i++) {
        struct span own = probe.sequences[i / probe.heads];
        float *values = qkv + (own.start * 3 + 2) * width + i % probe.heads * MOST_DROPPING_KEYS;

        for (size_t key = 0; key < span_length(own); key++)
            values[key * 3 * width + key] = 1;
    }
    probe.qkv = qkv;
    probe.head_size = MOST_DROPPING_KEYS;
    attention_forward(ctx, weights, &probe);
    return weights;
}

START_TEST(attention_drops_the_same_weights_forward_and_backward)
{
    enum { KEYS = MOST_DROPPING_KEYS, ROWS = 2 * KEYS, HEADS = 2, SIZE = 5 };
    enum { COUNT = ROWS * HEADS * SIZE, WEIGHTS = ROWS * HEADS * KEYS };
    static const struct span sequences[] = {{0, KEYS}, {KEYS, ROWS}};

    start(_i);
    float *out = output(COUNT), *gradient = output(3 * COUNT), *dout = noise(COUNT, 1);
    double *expected = doubles(NULL, COUNT);

    the_attention =
        (struct attention){noise(3 * COUNT, 2), sequences, 2, HEADS, SIZE, .dropout = {0.3F, 9}};
    kept_weights = weights_kept_by(the_attention, ROWS);
    assert_both_drop(kept_weights, kept_weights, WEIGHTS, 0.3);
    /* The next head, the next query and the next sequence each have a mask of their own. */
    assert_both_drop(kept_weights, kept_weights + KEYS, WEIGHTS - KEYS, 0.09);
    assert_both_drop(kept_weights, kept_weights + HEADS * KEYS, WEIGHTS - HEADS * KEYS, 0.09);
    assert_both_drop(kept_weights, kept_weights + WEIGHTS / 2, WEIGHTS / 2, 0.09);

    attention_forward(ctx, out, &the_attention);
    reference_attention(expected, doubles(the_attention.qkv, 3 * COUNT));
    assert_close(out, expected, COUNT, 1e-5);
    attention_backward(ctx, gradient, dout, &the_attention);
    assert_gradient(gradient, reference_attention, the_attention.qkv, 3 * COUNT, dout, COUNT);
}
END_TEST

START_TEST(attention_survives_scores_that_would_overflow)
{
    static const float qkv[] = {99, 99, 99, 99, 1, -2, -99, -99, -99, -99, 2, 2};
    static const double expected[] = {1, -2, 2, 2};

    start(_i);
    for (int approximate = 0; approximate <= 1; approximate++) {
        float *out = output(4);

        attention_forward(
            ctx, out,
            &(struct attention){qkv, &(struct span){0, 2}, 1, 1, 2, .approximate = approximate});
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
    attention_forward(
        ctx, *out,
        &(struct attention){*qkv, &(struct span){0, LENGTH}, 1, 1, 2, .approximate = true});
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
        attention_forward(
            ctx, out, &(struct attention){qkv, &(struct span){0, 1}, 1, 1, 2, .approximate = true});
        ck_assert(isnan(out[0]));
    }
}
END_TEST

static int variants_that_run(void)
{
    size_t count = 0;

    while (count < COUNT_OF(variants) && variants[count].kernels >= kernels_detect())
        count++;
    return (int)count;
}

Suite *test_suite(void)
{
    const TTest *tests[] = {
        linear_adds_bias_and_residual_then_gelu,
        backward_linear_transposes_and_applies_the_slope_of_gelu,
        a_repacked_linear_has_only_its_new_weights,
        gemm_transposes_and_accumulates_across_tiles,
        column_sums_are_added,
        a_scan_visits_the_products_that_reach_a_floor,
        gelu_matches_forward_and_backward,
        rough_gelu_is_within_its_bound,
        cross_entropy_gives_losses_and_gradients,
        adamw_moves_the_weights_and_clears_the_gradients,
        dropout_drops_its_share_independently_and_scales_the_rest,
        a_linear_drops_the_same_places_and_spares_the_residual,
        int8_is_close_despite_an_offset_and_a_huge_channel,
        int8_errors_cancel_on_what_rows_share,
        int8_reads_first_tokens_finely_wherever_they_lie,
        int8_does_not_saturate,
        norm_matches_forward_and_backward,
        norm_adds_the_gradients_of_its_gain_and_bias,
        attention_matches_forward_and_backward,
        attention_drops_the_same_weights_forward_and_backward,
        attention_in_bytes_is_close_and_does_not_hide_a_nan,
        attention_survives_scores_that_would_overflow,
        rounded_weights_still_sum_to_one,
        rounding_attention_does_not_hide_a_nan,
    };
    Suite *suite = suite_create("kernels");
    TCase *tcase = test_case(suite, "kernels");

    tcase_add_checked_fixture(tcase, NULL, stop);
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        tcase_add_loop_test(tcase, tests[i], 0, variants_that_run());
    for (int i = 0; i < variants_that_run(); i++) {
        if (backend_check_precision(&variants[i], PRECISION_BF16, &err))
            tcase_add_loop_test(tcase, bf16_rounds_both_sides_and_sums_in_f32, i, i + 1);
    }
    return suite;
}
