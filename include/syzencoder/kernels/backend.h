/* The CPU backend: a thread pool, and the kernels chosen for this processor. */
#pragma once

#include "syzencoder/base/error.h"
#include "syzencoder/kernels/precision.h"

/* A processor that runs one set runs those after it. */
enum kernel_set { KERNELS_AUTO, KERNELS_VNNI, KERNELS_AVX512, KERNELS_AVX2, KERNELS_PORTABLE };
enum matmul_source { MATMUL_AUTO, MATMUL_ONEDNN, MATMUL_OWN };

/* Indexed by the enums above, and ending with NULL. */
extern const char *const kernel_set_names[];
extern const char *const matmul_source_names[];

struct backend_settings {
    size_t threads; /* 0 for all that this process may use */
    enum kernel_set kernels;
    enum matmul_source products;
};

/* The largest shapes that the backend will be given. They size each thread's scratch. */
struct backend_bounds {
    size_t width; /* of any row */
    size_t sequence_length;
    size_t head_size;
};

struct backend;

/* A slot of the thread pool and its scratch. Loops started through it spread to idle slots. */
struct compute_context;

struct backend *backend_new(const struct backend_settings *settings,
                            const struct backend_bounds *bounds, struct error *err);

/* Free every linear first. */
void backend_free(struct backend *backend);

/* Fails, naming what is missing, unless this processor has matmuls in the precision. */
bool backend_check_precision(const struct backend_settings *settings, enum precision precision,
                             struct error *err);

/* The settings, with every "auto" resolved. */
struct backend_settings backend_choices(const struct backend *backend, enum precision precision);

/* The instruction set of the linears made in that precision, such as "avx512_core_bf16". */
const char *backend_instructions(struct backend *backend, enum precision precision);

/* Waits for a free slot. */
struct compute_context *compute_acquire(struct backend *backend);
void compute_release(struct compute_context *ctx);

/* Runs `task` for every index below `count`, on this thread and any idle ones. */
typedef void parallel_task(void *context, size_t index, struct compute_context *ctx);
void parallel_for(struct compute_context *ctx, size_t count, parallel_task *task, void *context);
