/*
 * Matmuls on oneDNN, as 1×1 convolutions over an image one pixel high: unlike its own matmul, these
 * keep their weights packed on every instruction set and version. Each runs on the calling thread
 * alone.
 */
#include "matmul.h"
#include "onednn.h"
#include "onednn_compat.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"

#include <dlfcn.h>
#include <dnnl_debug.h>
#include <string.h>

static const struct {
    dnnl_data_type_t input, weights;
} onednn_types[PRECISION_COUNT] = {
    [PRECISION_F32] = {dnnl_f32, dnnl_f32},
    [PRECISION_INT8] = {dnnl_u8, dnnl_s8},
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

/* A step is the convolution for one shape, or the reorder that packs a block. */
struct onednn_matmul {
    struct matmul base;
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

bool onednn_has_amx(void)
{
    return (~(unsigned)dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_amx) == 0;
}

static int argument_count(size_t step)
{
    return step == REORDER ? WEIGHTS : ARGUMENTS;
}

static const_layout layout_of(const struct onednn_matmul *matmul, size_t step, int role)
{
    return dnnl_primitive_desc_query_md(matmul->descriptions[step], roles[role].query, 0);
}

static bool new_weights_layout(layout *out, const struct matmul *matmul, dnnl_format_tag_t tag,
                               struct error *err)
{
    const dnnl_dims_t dims = {BLOCK_COLUMNS, (dnnl_dim_t)matmul->K, 1, 1};
    dnnl_data_type_t type = onednn_types[matmul->precision].weights;

    return onednn_check(layout_new(out, dims, type, tag), "describe weights", err);
}

static bool new_rows_layout(layout *out, size_t rows, size_t width, dnnl_data_type_t type,
                            struct error *err)
{
    const dnnl_dims_t dims = {1, (dnnl_dim_t)width, 1, (dnnl_dim_t)rows};

    return onednn_check(layout_new(out, dims, type, dnnl_nhwc), "describe rows", err);
}

static bool describe_shape(struct onednn_matmul *matmul, size_t shape, const_layout weights,
                           struct error *err)
{
    dnnl_data_type_t type = onednn_types[matmul->base.precision].input;
    layout source = NULL;
    layout destination = NULL;
    bool ok = new_rows_layout(&source, shape_rows[shape], matmul->base.K, type, err) &&
              new_rows_layout(&destination, shape_rows[shape], BLOCK_COLUMNS, dnnl_f32, err) &&
              onednn_check(describe_convolution(&matmul->descriptions[shape], matmul->engine,
                                                source, weights, destination, matmul->attributes),
                           "plan a product", err);

    layout_free(source);
    layout_free(destination);
    return ok;
}

static bool is_reference_code(const struct onednn_matmul *matmul, size_t shape)
{
    const char *name = "";

    dnnl_primitive_desc_query(matmul->descriptions[shape], dnnl_query_impl_info_str, 0, &name);
    return strncmp(name, "ref", 3) == 0;
}

/* If `tag` is "any", the first shape chooses the weights' layout, and the others must share it. */
static bool describe_shapes(struct onednn_matmul *matmul, dnnl_format_tag_t tag, struct error *err)
{
    layout weights = NULL;
    bool ok = new_weights_layout(&weights, &matmul->base, tag, err);

    for (size_t shape = 0; shape < SHAPES; shape++) {
        dnnl_primitive_desc_destroy(matmul->descriptions[shape]);
        matmul->descriptions[shape] = NULL;
        ok = ok &&
             describe_shape(matmul, shape, shape ? layout_of(matmul, 0, WEIGHTS) : weights, err);
    }
    layout_free(weights);
    return ok;
}

/*
 * oneDNN's newer kernels want another packing for each row count, and for any other it silently
 * runs reference code, hundreds of times slower. Its older ones have one packing per instruction
 * set.
 */
static bool choose_packing(struct onednn_matmul *matmul, struct error *err)
{
    static const dnnl_format_tag_t packings[] = {
        dnnl_format_tag_any, dnnl_OIhw16i16o, dnnl_OIhw4i16o4i,
        dnnl_OIhw8i8o,       dnnl_OIhw2i8o4i, dnnl_hwio,
    };

    for (size_t i = 0; i < COUNT_OF(packings); i++) {
        bool fast = describe_shapes(matmul, packings[i], err);

        if (!fast && err->kind == ERROR_MEMORY)
            return false;
        for (size_t shape = 0; fast && shape < SHAPES; shape++)
            fast = !is_reference_code(matmul, shape);
        if (fast)
            return true;
    }
    log_warning("oneDNN has no fast product for this processor: try --products own");
    return describe_shapes(matmul, dnnl_format_tag_any, err);
}

static bool describe_steps(struct onednn_matmul *matmul, struct error *err)
{
    layout plain = NULL;
    bool ok =
        choose_packing(matmul, err) && new_weights_layout(&plain, &matmul->base, dnnl_oihw, err);
    const_layout packed = ok ? layout_of(matmul, 0, WEIGHTS) : NULL;

    ok = ok && onednn_check(dnnl_reorder_primitive_desc_create(&matmul->descriptions[REORDER],
                                                               plain, matmul->engine, packed,
                                                               matmul->engine, matmul->attributes),
                            "plan the packing of weights", err);
    if (ok)
        matmul->base.block_size = round_up(dnnl_memory_desc_get_size(packed), 64);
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
            "compile a product (it needs memory that is writable and executable)", err);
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

bool onednn_matmul_supports(enum precision precision)
{
    return onednn_types[precision].weights != dnnl_data_type_undef;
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
