#include "matmul.h"
#include "onednn.h"

#include "syzencoder/base/cpu.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"

#include <stdlib.h>

const char *const kernel_set_names[] = {"auto", "vnni", "avx512", "avx2", "portable", NULL};
const char *const matmul_source_names[] = {"auto", "onednn", "own", NULL};

static bool resolve_auto(struct backend_settings *choices, struct error *err)
{
    enum kernel_set best = kernels_detect();
    size_t cores = cpu_budget();

    if (choices->threads == 0)
        choices->threads = cores;
    if (choices->threads > cores)
        log_warning("--threads %zu is more than the %zu cores that this process may use, and "
                    "will be slower",
                    choices->threads, cores);
    if (choices->kernels == KERNELS_AUTO)
        choices->kernels = best;
    if (choices->kernels < best) {
        return error_set(err, ERROR_INVALID, "this processor cannot run the %s kernels",
                         kernel_set_names[choices->kernels]);
    }
    return true;
}

static bool make_contexts(struct backend *backend, const struct backend_bounds *bounds,
                          struct error *err)
{
    size_t scratch = max_size(attention_scratch_size(bounds), linear_scratch_size(bounds));

    backend->contexts = memory_new(backend->choices.threads, sizeof *backend->contexts, err);
    if (!backend->contexts)
        return false;
    for (size_t slot = 0; slot < backend->choices.threads; slot++) {
        struct compute_context *ctx = &backend->contexts[slot];

        *ctx = (struct compute_context){
            .backend = backend, .kernels = &backend->kernels, .slot = slot};
        if (!pages_map(&ctx->scratch, scratch, sizeof(float), err))
            return false;
    }
    backend->pool = thread_pool_new(backend->choices.threads, err);
    return backend->pool != NULL;
}

struct backend *backend_new(const struct backend_settings *settings,
                            const struct backend_bounds *bounds, struct error *err)
{
    struct backend *backend = memory_new(1, sizeof *backend, err);

    if (!backend)
        return NULL;
    pthread_mutex_init(&backend->matmuls_lock, NULL);
    backend->choices = *settings;
    if (!resolve_auto(&backend->choices, err) || !make_contexts(backend, bounds, err)) {
        backend_free(backend);
        return NULL;
    }
    kernels_init(&backend->kernels, backend->choices.kernels);
    return backend;
}

void backend_free(struct backend *backend)
{
    if (!backend)
        return;
    thread_pool_free(backend->pool);
    for (struct matmul *matmul = backend->matmuls, *next; matmul; matmul = next) {
        next = matmul->next;
        matmul->methods->free(matmul);
    }
    for (size_t slot = 0; backend->contexts && slot < backend->choices.threads; slot++)
        pages_unmap(&backend->contexts[slot].scratch);
    pthread_mutex_destroy(&backend->matmuls_lock);
    free(backend->contexts);
    free(backend);
}

bool backend_check_precision(const struct backend_settings *settings, enum precision precision,
                             struct error *err)
{
    if (precision == PRECISION_BF16 && !onednn_has_bf16()) {
        return error_set(err, ERROR_INVALID,
                         "--precision bf16 needs a processor with AMX or AVX512-BF16, and oneDNN "
                         "finds neither: use f32 or int8");
    }
    if (precision == PRECISION_BF16 && settings->products == MATMUL_OWN &&
        !kernels_have_bf16(settings->kernels)) {
        return error_set(err, ERROR_INVALID,
                         "--precision bf16 with --products own needs the vnni kernels and "
                         "AVX512-BF16");
    }
    return true;
}

struct backend_settings backend_choices(const struct backend *backend, enum precision precision)
{
    struct backend_settings choices = backend->choices;

    if (choices.products == MATMUL_AUTO)
        choices.products = own_matmul_wins(precision, choices.kernels) ? MATMUL_OWN : MATMUL_ONEDNN;
    return choices;
}

const struct matmul *matmul_for(struct backend *backend, enum precision precision, size_t K,
                                struct error *err)
{
    pthread_mutex_lock(&backend->matmuls_lock);

    struct matmul **link = &backend->matmuls;
    while (*link && ((*link)->precision != precision || (*link)->K != K))
        link = &(*link)->next;
    if (!*link) {
        *link = backend_choices(backend, precision).products == MATMUL_OWN
                    ? own_matmul_new(precision, K, backend->choices.kernels, err)
                    : onednn_matmul_new(precision, K, backend->choices.threads, err);
    }
    const struct matmul *matmul = *link;

    pthread_mutex_unlock(&backend->matmuls_lock);
    return matmul;
}

const char *backend_instructions(struct backend *backend, enum precision precision)
{
    pthread_mutex_lock(&backend->matmuls_lock);

    const struct matmul *matmul = backend->matmuls;
    while (matmul && matmul->precision != precision)
        matmul = matmul->next;
    pthread_mutex_unlock(&backend->matmuls_lock);
    return matmul ? matmul->instructions : "none";
}

struct compute_context *compute_acquire(struct backend *backend)
{
    return &backend->contexts[thread_pool_join(backend->pool)];
}

void compute_release(struct compute_context *ctx)
{
    thread_pool_leave(ctx->backend->pool, ctx->slot);
}

struct context_loop {
    struct compute_context *contexts;
    parallel_task *task;
    void *context;
};

static void run_with_context(void *context, size_t index, size_t slot)
{
    const struct context_loop *loop = context;

    loop->task(loop->context, index, &loop->contexts[slot]);
}

void parallel_for(struct compute_context *ctx, size_t count, parallel_task *task, void *context)
{
    struct context_loop loop = {ctx->backend->contexts, task, context};

    thread_pool_run(ctx->backend->pool, ctx->slot, count, run_with_context, &loop);
}
