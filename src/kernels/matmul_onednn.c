/* Matmuls on oneDNN, with packed weights. Each runs on the calling thread alone. */
#include "matmul.h"
#include "onednn.h"
#include "onednn_compat.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"

#include <dlfcn.h>
#include <dnnl_debug.h>
#include <string.h>

static const struct {
    dnnl_data_type_t input, plain_weights, weights;
} onednn_types[PRECISION_COUNT] = {
    [PRECISION_F32] = {dnnl_f32, dnnl_f32, dnnl_f32},
    [PRECISION_INT8] = {dnnl_u8, dnnl_s8, dnnl_s8},
    [PRECISION_BF16] = {dnnl_bf16, dnnl_f32, dnnl_bf16},
};

/*
 * The ways to multiply, best first. oneDNN's matmul keeps its weights packed only in its batch-
 * reduce kernels, which not every version has for every processor. A 1×1 convolution over an image
 * one pixel high is the same sum, and always does. Its newer kernels may want another packing for
 * each row count, while its older ones have one for each instruction set.
 */
static const struct way {
    bool convolution;
    dnnl_format_tag_t packing;
} ways[] = {
    {false, dnnl_format_tag_any}, {true, dnnl_format_tag_any}, {true, dnnl_OIhw16i16o},
    {true, dnnl_OIhw4i16o4i},     {true, dnnl_OIhw8i16o2i},    {true, dnnl_OIhw8i8o},
    {true, dnnl_OIhw2i8o4i},      {true, dnnl_hwio},
};

/* The only values of M that are compiled. Any other is split into a few of these. */
static const size_t shape_rows[] = {BLOCK_ROWS, 96, 48, 24, 12, 8, ROW_MULTIPLE};

enum { SHAPES = COUNT_OF(shape_rows), REORDER = SHAPES, STEPS };
enum { SOURCE, DESTINATION, SCRATCHPAD, WEIGHTS, ARGUMENTS };

static const struct {
    int id;
    dnnl_query_t query;
} roles[ARGUMENTS] = {
    [SOURCE] = {DNNL_ARG_SRC, dnnl_query_src_md},
    [DESTINATION] = {DNNL_ARG_DST, dnnl_query_dst_md},
    [SCRATCHPAD] = {DNNL_ARG_SCRATCHPAD, dnnl_query_scratchpad_md},
    [WEIGHTS] = {DNNL_ARG_WEIGHTS, dnnl_query_weights_md},
};

/* What one slot of the thread pool needs to run any step without allocating. */
struct onednn_slot {
    dnnl_stream_t stream;
    dnnl_exec_arg_t arguments[STEPS][ARGUMENTS];
};

/* A step is the matmul for one shape, or the reorder that packs a block. */
struct onednn_matmul {
    struct matmul base;
    struct way way;
    dnnl_engine_t engine;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t descriptions[STEPS];
    dnnl_primitive_t primitives[STEPS];
    size_t slot_count;
    struct onednn_slot slots[];
};

bool onednn_check(dnnl_status_t status, const char *action, struct error *err)
{
    return status == dnnl_success ||
           error_set(err, status == dnnl_out_of_memory ? ERROR_MEMORY : ERROR_SYSTEM,
                     "oneDNN cannot %s: %s", action, dnnl_status2str(status));
}

/* dlsym() finds whichever OpenMP runtime oneDNN was built with. */
void onednn_stay_on_this_thread(void)
{
    static _Thread_local bool done;

    if (done)
        return;

    void (*set_threads)(int) = (void (*)(int))dlsym(RTLD_DEFAULT, "omp_set_num_threads");
    if (set_threads)
        set_threads(1);
    done = true;
}

/* On x86-64, each instruction set's flags include those of the sets that it extends. */
bool onednn_has_vnni(void)
{
    return (dnnl_get_effective_cpu_isa() & ~(unsigned)dnnl_cpu_isa_avx512_core) != 0;
}

static bool onednn_has(dnnl_cpu_isa_t isa)
{
    return (~(unsigned)dnnl_get_effective_cpu_isa() & isa) == 0;
}

bool onednn_has_amx(void)
{
    return onednn_has(dnnl_cpu_isa_avx512_core_amx);
}

bool onednn_has_bf16(void)
{
    return onednn_has(dnnl_cpu_isa_avx512_core_bf16);
}

static int argument_count(size_t step)
{
    return step == REORDER ? WEIGHTS : ARGUMENTS;
}

static const_layout layout_of(const struct onednn_matmul *matmul, size_t step, int role)
{
    return dnnl_primitive_desc_query_md(matmul->descriptions[step], roles[role].query, 0);
}

static bool new_weights_layout(layout *out, const struct onednn_matmul *matmul,
                               dnnl_data_type_t type, dnnl_format_tag_t tag, struct error *err)
{
    dnnl_dim_t K = (dnnl_dim_t)matmul->base.K;

    return onednn_check(matmul->way.convolution
                            ? layout_new(out, 4, (dnnl_dims_t){BLOCK_COLUMNS, K, 1, 1}, type, tag)
                            : layout_new(out, 2, (dnnl_dims_t){K, BLOCK_COLUMNS}, type, tag),
                        "describe weights", err);
}

static bool new_rows_layout(layout *out, const struct onednn_matmul *matmul, size_t shape,
                            size_t columns, dnnl_data_type_t type, struct error *err)
{
    dnnl_dim_t rows = (dnnl_dim_t)shape_rows[shape], width = (dnnl_dim_t)columns;

    return onednn_check(matmul->way.convolution
                            ? layout_new(out, 4, (dnnl_dims_t){1, width, 1, rows}, type, dnnl_nhwc)
                            : layout_new(out, 2, (dnnl_dims_t){rows, width}, type, dnnl_ab),
                        "describe rows", err);
}

static bool describe_shape(struct onednn_matmul *matmul, size_t shape, const_layout weights,
                           struct error *err)
{
    dnnl_data_type_t type = onednn_types[matmul->base.precision].input;
    dnnl_primitive_desc_t *out = &matmul->descriptions[shape];
    layout source = NULL;
    layout destination = NULL;
    bool ok = new_rows_layout(&source, matmul, shape, matmul->base.K, type, err) &&
              new_rows_layout(&destination, matmul, shape, BLOCK_COLUMNS, dnnl_f32, err);
    struct primitive_args args = {matmul->engine, source, weights, destination, matmul->attributes};

    ok = ok && onednn_check(matmul->way.convolution ? describe_convolution(out, args)
                                                    : describe_matmul(out, args),
                            "plan a matmul", err);
    layout_free(source);
    layout_free(destination);
    return ok;
}

/* Such as "brg_matmul:avx512_core_bf16". */
static const char *implementation_of(const struct onednn_matmul *matmul, size_t shape)
{
    char *name = NULL;

    dnnl_primitive_desc_query(matmul->descriptions[shape], dnnl_query_impl_info_str, 0, &name);
    return name ? name : "";
}

/*
 * For a packing that it has no kernel for, oneDNN silently runs code hundreds of times slower. With
 * AVX2 alone, its matmul is a sixth slower than its convolution.
 */
static bool is_fast(const struct onednn_matmul *matmul, size_t shape)
{
    const char *name = implementation_of(matmul, shape);

    if (matmul->way.convolution)
        return strncmp(name, "ref", 3) != 0;
    return strncmp(name, "brg", 3) == 0 && strcmp(name, "brg_matmul:avx2") != 0;
}

/* If the packing is "any", the first shape chooses it, and the others must share it. */
static bool describe_shapes(struct onednn_matmul *matmul, struct way way, struct error *err)
{
    dnnl_data_type_t type = onednn_types[matmul->base.precision].weights;
    layout weights = NULL;

    matmul->way = way;

    bool ok = new_weights_layout(&weights, matmul, type, way.packing, err);
    for (size_t shape = 0; shape < SHAPES; shape++) {
        dnnl_primitive_desc_destroy(matmul->descriptions[shape]);
        matmul->descriptions[shape] = NULL;
        ok = ok &&
             describe_shape(matmul, shape, shape ? layout_of(matmul, 0, WEIGHTS) : weights, err);
    }
    layout_free(weights);
    return ok;
}

static bool choose_way(struct onednn_matmul *matmul, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        bool fast = describe_shapes(matmul, ways[i], err);

        if (!fast && err->kind == ERROR_MEMORY)
            return false;
        for (size_t shape = 0; fast && shape < SHAPES; shape++)
            fast = is_fast(matmul, shape);
        if (fast)
            return true;
    }
    log_warning("oneDNN has no fast matmul for this processor: try --products own");
    return describe_shapes(matmul, (struct way){true, dnnl_format_tag_any}, err);
}

static bool describe_steps(struct onednn_matmul *matmul, struct error *err)
{
    layout plain = NULL;
    bool ok = choose_way(matmul, err) &&
              new_weights_layout(&plain, matmul, onednn_types[matmul->base.precision].plain_weights,
                                 matmul->way.convolution ? dnnl_oihw : dnnl_ba, err);
    const_layout packed = ok ? layout_of(matmul, 0, WEIGHTS) : NULL;

    ok = ok && onednn_check(dnnl_reorder_primitive_desc_create(&matmul->descriptions[REORDER],
                                                               plain, matmul->engine, packed,
                                                               matmul->engine, matmul->attributes),
                            "plan the packing of weights", err);
    if (ok) {
        const char *name = implementation_of(matmul, 0), *colon = strrchr(name, ':');

        matmul->base.block_size = round_up(dnnl_memory_desc_get_size(packed), 64);
        matmul->base.instructions = colon ? colon + 1 : name;
    }
    layout_free(plain);
    return ok;
}

static bool prepare_slot(const struct onednn_matmul *matmul, struct onednn_slot *slot,
                         struct error *err)
{
    dnnl_status_t status =
        dnnl_stream_create(&slot->stream, matmul->engine, dnnl_stream_default_flags);

    for (size_t step = 0; step < STEPS; step++) {
        for (int role = 0; status == dnnl_success && role < argument_count(step); role++) {
            dnnl_exec_arg_t *argument = &slot->arguments[step][role];
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): oneDNN's own constant */
            void *handle = role == SCRATCHPAD ? DNNL_MEMORY_ALLOCATE : DNNL_MEMORY_NONE;

            argument->arg = roles[role].id;
            status = dnnl_memory_create(&argument->memory, layout_of(matmul, step, role),
                                        matmul->engine, handle);
        }
    }
    return onednn_check(status, "prepare a thread", err);
}

static bool onednn_prepare(struct onednn_matmul *matmul, struct error *err)
{
    bool ok = onednn_check(dnnl_engine_create(&matmul->engine, dnnl_cpu, 0), "start", err) &&
              onednn_check(dnnl_primitive_attr_create(&matmul->attributes), "start", err) &&
              onednn_check(dnnl_primitive_attr_set_scratchpad_mode(matmul->attributes,
                                                                   dnnl_scratchpad_mode_user),
                           "start", err) &&
              describe_steps(matmul, err);

    for (size_t step = 0; ok && step < STEPS; step++) {
        ok = onednn_check(
            dnnl_primitive_create(&matmul->primitives[step], matmul->descriptions[step]),
            "compile a matmul (it needs memory that is writable and executable)", err);
    }
    for (size_t i = 0; ok && i < matmul->slot_count; i++)
        ok = prepare_slot(matmul, &matmul->slots[i], err);
    return ok;
}

static bool onednn_run(const struct matmul *base, const struct compute_context *ctx, size_t step,
                       const void *const data[ARGUMENTS], struct error *err)
{
    const struct onednn_matmul *matmul = (const struct onednn_matmul *)base;
    const struct onednn_slot *slot = &matmul->slots[ctx->slot];
    const dnnl_exec_arg_t *arguments = slot->arguments[step];
    dnnl_status_t status = dnnl_success;

    onednn_stay_on_this_thread();
    for (int role = 0; status == dnnl_success && role < ARGUMENTS; role++) {
        if (data[role])
            status = dnnl_memory_set_data_handle(arguments[role].memory, (void *)data[role]);
    }
    if (status == dnnl_success) {
        status = dnnl_primitive_execute(matmul->primitives[step], slot->stream,
                                        argument_count(step), arguments);
    }
    if (status == dnnl_success)
        status = dnnl_stream_wait(slot->stream);
    return onednn_check(status, step == REORDER ? "pack weights" : "multiply", err);
}

static bool onednn_pack(const struct matmul *matmul, struct compute_context *ctx, void *block,
                        const void *plain, struct error *err)
{
    const void *data[ARGUMENTS] = {[SOURCE] = plain, [DESTINATION] = block};

    return onednn_run(matmul, ctx, REORDER, data, err);
}

static bool onednn_multiply(const struct matmul *matmul, struct compute_context *ctx,
                            const struct matmul_args *args, struct error *err)
{
    size_t row_size = matmul->K * data_types[matmul->precision].size;
    size_t done = 0;

    for (size_t shape = 0; shape < SHAPES; shape++) {
        if (args->M - done < shape_rows[shape])
            continue;

        const void *data[ARGUMENTS] = {
            [SOURCE] = (const char *)args->in + done * row_size,
            [DESTINATION] = args->out + done * BLOCK_COLUMNS,
            [WEIGHTS] = args->block,
        };
        if (!onednn_run(matmul, ctx, shape, data, err))
            return false;
        done += shape_rows[shape];
    }
    return true;
}

static void onednn_free(struct matmul *base)
{
    struct onednn_matmul *matmul = (struct onednn_matmul *)base;

    for (struct onednn_slot *slot = matmul->slots; slot < matmul->slots + matmul->slot_count;
         slot++) {
        for (size_t step = 0; step < STEPS; step++) {
            for (int role = 0; role < ARGUMENTS; role++)
                dnnl_memory_destroy(slot->arguments[step][role].memory);
        }
        dnnl_stream_destroy(slot->stream);
    }
    for (size_t step = 0; step < STEPS; step++) {
        dnnl_primitive_destroy(matmul->primitives[step]);
        dnnl_primitive_desc_destroy(matmul->descriptions[step]);
    }
    dnnl_primitive_attr_destroy(matmul->attributes);
    dnnl_engine_destroy(matmul->engine);
    free(matmul);
}

struct matmul *onednn_matmul_new(enum precision precision, size_t K, size_t slots,
                                 struct error *err)
{
    static const struct matmul_methods methods = {onednn_pack, onednn_multiply, onednn_free};
    struct onednn_matmul *matmul =
        memory_new(1, sizeof *matmul + slots * sizeof(struct onednn_slot), err);

    if (!matmul)
        return NULL;
    matmul->base = (struct matmul){.methods = &methods, .precision = precision, .K = K};
    matmul->slot_count = slots;
    onednn_stay_on_this_thread();
    if (!onednn_prepare(matmul, err)) {
        onednn_free(&matmul->base);
        return NULL;
    }
    return &matmul->base;
}
