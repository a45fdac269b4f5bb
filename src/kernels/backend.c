#include "core.h"
#include "onednn.h"
#include "product.h"

#include "syzencoder/base/cpu.h"
#include "syzencoder/base/macros.h"

#include <stdlib.h>

const char *const precision_names[] = {"f32", "int8", NULL};
const char *const kernel_set_names[] = {"auto", "vnni", "avx512", "avx2", "portable", NULL};
const char *const product_source_names[] = {"auto", "onednn", "own", NULL};

static bool settle_choices(struct backend_settings *choices, struct error *err)
{
    enum kernel_set best = kernels_detect();

    if (choices->threads == 0)
        choices->threads = cpu_budget();
    if (choices->kernels == KERNELS_AUTO)
        choices->kernels = best;
    if (choices->kernels < best) {
        return error_set(err, ERROR_INVALID, "this processor cannot run the %s kernels",
                         kernel_set_names[choices->kernels]);
    }
    return true;
}

static bool make_cores(struct backend *backend, const struct backend_bounds *bounds,
                       struct error *err)
{
    size_t scratch = max_size(attention_scratch_size(bounds), linear_scratch_size(bounds));

    backend->cores = memory_new(backend->choices.threads, sizeof *backend->cores, err);
    if (!backend->cores)
        return false;
    for (size_t seat = 0; seat < backend->choices.threads; seat++) {
        struct core *core = &backend->cores[seat];

        *core = (struct core){.backend = backend, .kernels = &backend->kernels, .seat = seat};
        if (!pages_map(&core->scratch, scratch, sizeof(float), err))
            return false;
    }
    backend->team = team_new(backend->choices.threads, err);
    return backend->team != NULL;
}

struct backend *backend_new(const struct backend_settings *settings,
                            const struct backend_bounds *bounds, struct error *err)
{
    struct backend *backend = memory_new(1, sizeof *backend, err);

    if (!backend)
        return NULL;
    pthread_mutex_init(&backend->products_lock, NULL);
    backend->choices = *settings;
    if (!settle_choices(&backend->choices, err) || !make_cores(backend, bounds, err)) {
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
    team_free(backend->team);
    products_free(backend->products);
    for (size_t seat = 0; backend->cores && seat < backend->choices.threads; seat++)
        pages_unmap(&backend->cores[seat].scratch);
    pthread_mutex_destroy(&backend->products_lock);
    free(backend->cores);
    free(backend);
}

/* By bench/kernels. In int8, ours win unless oneDNN has instructions that they lack. */
static bool our_products_win(enum kernel_set kernels, enum precision precision)
{
    if (precision == PRECISION_F32)
        return kernels <= KERNELS_AVX512;
    if (kernels == KERNELS_VNNI)
        return !onednn_has_amx();
    return kernels != KERNELS_PORTABLE && !onednn_has_vnni();
}

struct backend_settings backend_choices(const struct backend *backend, enum precision precision)
{
    struct backend_settings choices = backend->choices;

    if (choices.products == PRODUCTS_AUTO)
        choices.products =
            our_products_win(choices.kernels, precision) ? PRODUCTS_OWN : PRODUCTS_ONEDNN;
    return choices;
}

struct core *core_acquire(struct backend *backend)
{
    return &backend->cores[team_join(backend->team)];
}

void core_release(struct core *core)
{
    team_leave(core->backend->team, core->seat);
}

struct core_loop {
    struct core *cores;
    core_task *task;
    void *context;
};

static void run_on_core(void *context, size_t index, size_t seat)
{
    const struct core_loop *loop = context;

    loop->task(loop->context, index, &loop->cores[seat]);
}

void core_run(struct core *core, size_t count, core_task *task, void *context)
{
    struct core_loop loop = {core->backend->cores, task, context};

    team_run(core->backend->team, core->seat, count, run_on_core, &loop);
}
