/*
 * Times one core: its peak, then each of BERT-base's matmuls on oneDNN and on our own kernels,
 * then attention. Prints JSON. With --peak it prints the first line alone.
 */
#include "../src/kernels/kernels.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/kernels/attention.h"
#include "syzencoder/kernels/linear.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HIDDEN = 768, WIDEST = 3072, LONGEST = 1024, HEADS = 12, ROUNDS = 5, SOURCES = 2 };

/* As many matrices as the model has layers, so that weights come from memory as they do there. */
enum { LAYERS = 12 };

struct buffers {
    float *weights;
    float *in;
    float *out;
    struct converted_rows converted;
};

#ifdef __x86_64__
#include <immintrin.h>

/* Fourteen independent chains of FMAs. Each returns the FLOPs that it did. */
#define FMA_LOOP(vector, set, fma)                                                                 \
    enum { CHAINS = 14, TURNS = 5000000 };                                                         \
    vector factor = set(0.5F);                                                                     \
    vector sums[CHAINS];                                                                           \
    _Pragma("GCC unroll 14") for (int i = 0; i < CHAINS; i++) sums[i] = set((float)i);             \
    for (int turn = 0; turn < TURNS; turn++) {                                                     \
        _Pragma("GCC unroll 14") for (int i = 0; i < CHAINS; i++)                                  \
        {                                                                                          \
            sums[i] = fma(sums[i], factor, factor);                                                \
            __asm__ volatile("" : "+x"(sums[i]));                                                  \
        }                                                                                          \
    }                                                                                              \
    return 2.0 * TURNS * CHAINS * sizeof factor / sizeof(float)

__attribute__((target("avx2,fma"))) static double fma_256(void)
{
    FMA_LOOP(__m256, _mm256_set1_ps, _mm256_fmadd_ps);
}

__attribute__((target("avx512f"))) static double fma_512(void)
{
    FMA_LOOP(__m512, _mm512_set1_ps, _mm512_fmadd_ps);
}

/* The same for instructions that multiply several narrow values in each lane. */
#define DOT_BF16(sum, a, b) (_mm512_dpbf16_ps(sum, (__m512bh)(a), (__m512bh)(b)))
#define DOT_INT8(sum, a, b)                                                                        \
    ((__m512)_mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b)))

__attribute__((target("avx512f,avx512bf16"))) static double dot_bf16(void)
{
    FMA_LOOP(__m512, _mm512_set1_ps, DOT_BF16);
}

__attribute__((target("avx512f,avx512vnni"))) static double dot_int8(void)
{
    FMA_LOOP(__m512, _mm512_set1_ps, DOT_INT8);
}

/* Zero unless one instruction of this processor multiplies and adds in the precision. */
static double peak_gflops(enum precision precision)
{
    double (*loop)(void) = NULL;
    double best = 0, per_lane = (double)sizeof(float) / (double)data_types[precision].size;

    if (precision == PRECISION_F32 && __builtin_cpu_supports("fma"))
        loop = __builtin_cpu_supports("avx512f") ? fma_512 : fma_256;
    if (precision == PRECISION_BF16 && __builtin_cpu_supports("avx512bf16"))
        loop = dot_bf16;
    if (precision == PRECISION_INT8 && __builtin_cpu_supports("avx512vnni"))
        loop = dot_int8;
    for (int round = 0; loop && round < 2 * ROUNDS; round++) {
        double start = clock_seconds();
        double flops = loop() * per_lane;

        best = fmax(best, flops / (clock_seconds() - start) / 1e9);
    }
    return best;
}
#else
static double peak_gflops(enum precision precision)
{
    (void)precision;
    return 0;
}
#endif

static void require(bool ok, const struct error *err)
{
    if (!ok) {
        fprintf(stderr, "kernels: %s\n", err->message);
        exit(EXIT_FAILURE);
    }
}

static void *noise(size_t count)
{
    struct error err;
    struct pages pages;

    require(pages_map(&pages, count, sizeof(float), &err), &err);
    for (size_t i = 0; i < count; i++)
        ((float *)pages.start)[i] = (float)(i * 7919 % 2003) / 1000 - 1;
    return pages.start;
}

/*
 * The highest rate that any matmul can sustain. It has loads where the peak's loop has none, so it
 * falls far below the peak while another hyperthread takes its share of the core.
 */
static double cached_matmul_gflops(void)
{
    enum { ROWS = 12, COLUMNS = 64, K = 48, REPEATS = 2000000 };
    struct tile_matmul m = {noise(ROWS * COLUMNS), COLUMNS, noise(ROWS * K), K,     1,
                            noise(K * COLUMNS),    ROWS,    COLUMNS,         .K = K};
    struct kernels kernels;

    kernels_init(&kernels, kernels_detect());

    double start = clock_seconds();
    for (size_t i = 0; i < REPEATS; i++)
        kernels.matmul_f32(&m);
    return 2e-9 * ROWS * COLUMNS * K * REPEATS / (clock_seconds() - start);
}

static double time_layers(struct compute_context *ctx, struct linear *const *layers,
                          const struct linear_args *args)
{
    struct error err;
    double start = clock_seconds();

    for (size_t i = 0; i < LAYERS; i++)
        require(linear_apply(ctx, layers[i], args, &err), &err);
    return (clock_seconds() - start) / LAYERS;
}

static struct linear *make_linear(struct compute_context *ctx, enum precision precision,
                                  const struct linear_weights *plain, const float *samples)
{
    struct error err;
    struct linear *linear =
        precision == PRECISION_F32 ? linear_new(ctx, plain, &err)
        : precision == PRECISION_BF16
            ? linear_new_bf16(ctx, plain, &err)
            : linear_new_int8(ctx, plain, samples, (struct sequence_rows){&(struct span){0, 16}, 1},
                              &err);

    require(linear, &err);
    return linear;
}

/* The sources take turns, and each keeps its best round. */
static void compare_matmuls(struct compute_context *const *contexts, struct buffers *buffers,
                            enum precision precision, size_t inputs, size_t outputs)
{
    static const size_t row_counts[] = {16, 64, 256, 1024};
    struct linear_weights plain = {buffers->weights, buffers->in, outputs, inputs};
    struct linear *layers[SOURCES][LAYERS];
    size_t sources = precision == PRECISION_BF16 && !kernels_have_bf16(KERNELS_AUTO) ? 1 : SOURCES;

    for (size_t i = 0; i < sources * LAYERS; i++)
        layers[i / LAYERS][i % LAYERS] =
            make_linear(contexts[i / LAYERS], precision, &plain, buffers->in);
    for (const size_t *rows = row_counts; rows < row_counts + COUNT_OF(row_counts); rows++) {
        struct linear_args args = {buffers->out, buffers->in, *rows,
                                   .converted = &buffers->converted};
        double giga = 2e-9 * (double)(*rows * inputs * outputs);
        double best[SOURCES] = {0};
        struct span sequence = {0, *rows};

        buffers->converted.sequences = (struct sequence_rows){&sequence, 1};
        for (size_t turn = 0; turn < ROUNDS * sources; turn++) {
            size_t s = turn % sources;

            best[s] = fmax(best[s], giga / time_layers(contexts[s], layers[s], &args));
        }
        printf("{\"precision\": \"%s\", \"inputs\": %zu, \"outputs\": %zu, \"rows\": %zu, "
               "\"onednn\": %.1f, \"own\": %.1f}\n",
               precision_names[precision], inputs, outputs, *rows, best[0], best[1]);
    }
    for (size_t i = 0; i < sources * LAYERS; i++)
        linear_free(layers[i / LAYERS][i % LAYERS]);
}

static void compare_attention(struct compute_context *ctx, const struct buffers *buffers,
                              size_t length)
{
    struct attention attention = {buffers->in, &(struct span){0, length}, 1, HEADS,
                                  .head_size = HIDDEN / HEADS};
    double giga = 4e-9 * (double)(length * length * HIDDEN);
    double best[3] = {0};

    for (size_t turn = 0; turn < 12 * ROUNDS; turn++) {
        double start = clock_seconds();

        attention.approximate = turn % 3 > 0;
        attention.coarse = turn % 3 > 1;
        attention_forward(ctx, buffers->out, &attention);
        best[turn % 3] = fmax(best[turn % 3], giga / (clock_seconds() - start));
    }
    printf("{\"attention\": %zu, \"f32\": %.1f, \"int16\": %.1f, \"byte_scores\": %.1f}\n", length,
           best[0], best[1], best[2]);
}

int main(int argc, char **argv)
{
    printf(
        "{\"peaks\": {\"f32\": %.1f, \"bf16\": %.1f, \"int8\": %.1f}, \"cached_product\": %.1f}\n",
        peak_gflops(PRECISION_F32), peak_gflops(PRECISION_BF16), peak_gflops(PRECISION_INT8),
        cached_matmul_gflops());
    if (argc > 1 && strcmp(argv[1], "--peak") == 0)
        return EXIT_SUCCESS;

    struct buffers buffers = {
        .weights = noise(HIDDEN * WIDEST),
        .in = noise(LONGEST * WIDEST),
        .out = noise(LONGEST * WIDEST),
        .converted = {noise(LONGEST * WIDEST), .scales = noise(4 * LONGEST)},
    };
    struct compute_context *contexts[SOURCES];
    struct error err;

    for (size_t s = 0; s < SOURCES; s++) {
        struct backend_settings settings = {1, KERNELS_AUTO, s ? MATMUL_OWN : MATMUL_ONEDNN};
        struct backend *backend =
            backend_new(&settings, &(struct backend_bounds){WIDEST, LONGEST, HIDDEN / HEADS}, &err);

        require(backend, &err);
        contexts[s] = compute_acquire(backend);
    }
    for (enum precision precision = PRECISION_F32; precision < PRECISION_COUNT; precision++) {
        if (!backend_check_precision(&(struct backend_settings){0}, precision, &err))
            continue;
        compare_matmuls(contexts, &buffers, precision, HIDDEN, WIDEST);
        compare_matmuls(contexts, &buffers, precision, WIDEST, HIDDEN);
    }
    for (size_t length = 64; length <= LONGEST; length *= 4)
        compare_attention(contexts[1], &buffers, length);
    return EXIT_SUCCESS;
}
