#include "syzencoder/kernels/gemm.h"

#include "context.h"
#include "onednn.h"

#include "syzencoder/base/macros.h"

enum { SMALLEST_TILE = 64, LARGEST_TILE = 768, SUM_COLUMNS = 64 };

struct gemm_loop {
    const struct gemm *args;
    size_t rows, columns; /* of a tile */
    struct first_failure failure;
};

static size_t gemm_tiles_across(const struct gemm_loop *loop)
{
    return divide_up(loop->args->N, loop->columns);
}

static size_t gemm_tile_count(const struct gemm_loop *loop)
{
    return divide_up(loop->args->M, loop->rows) * gemm_tiles_across(loop);
}

/* oneDNN packs both operands for every tile, so tiles stay as large and square as they can. */
static void gemm_choose_tiles(struct gemm_loop *loop, size_t threads)
{
    for (;;) {
        size_t *side = loop->rows >= loop->columns ? &loop->rows : &loop->columns;

        if (*side <= SMALLEST_TILE || (*side <= LARGEST_TILE && gemm_tile_count(loop) >= threads))
            return;
        *side = round_up(divide_up(*side, 2), PANEL);
    }
}

static void gemm_task(void *context, size_t index, struct compute_context *ctx)
{
    struct gemm_loop *loop = context;
    const struct gemm *args = loop->args;
    size_t row = index / gemm_tiles_across(loop) * loop->rows;
    size_t column = index % gemm_tiles_across(loop) * loop->columns;
    struct error err;

    (void)ctx;
    onednn_stay_on_this_thread();

    dnnl_status_t status = dnnl_sgemm(
        args->left.transposed ? 'T' : 'N', args->right.transposed ? 'T' : 'N',
        (dnnl_dim_t)min_size(loop->rows, args->M - row),
        (dnnl_dim_t)min_size(loop->columns, args->N - column), (dnnl_dim_t)args->K, 1,
        args->left.values + row * (args->left.transposed ? 1 : args->K),
        (dnnl_dim_t)(args->left.transposed ? args->M : args->K),
        args->right.values + column * (args->right.transposed ? args->K : 1),
        (dnnl_dim_t)(args->right.transposed ? args->K : args->N), args->accumulate ? 1 : 0,
        args->out + row * args->N + column, (dnnl_dim_t)args->N);
    if (!onednn_check(status, "multiply", &err))
        report_failure(&loop->failure, &err);
}

bool gemm(struct compute_context *ctx, const struct gemm *args, struct error *err)
{
    struct gemm_loop loop = {args, args->M, args->N, .failure.err = err};

    gemm_choose_tiles(&loop, ctx->backend->choices.threads);
    parallel_for(ctx, gemm_tile_count(&loop), gemm_task, &loop);
    return !loop.failure.failed;
}

bool gemm_on(struct backend *backend, const struct gemm *args, struct error *err)
{
    struct compute_context *ctx = compute_acquire(backend);
    bool ok = gemm(ctx, args, err);

    compute_release(ctx);
    return ok;
}

struct column_sum_loop {
    float *sums;
    const float *matrix;
    size_t rows, width;
};

static void column_sum_task(void *context, size_t index, struct compute_context *ctx)
{
    const struct column_sum_loop *loop = context;
    size_t column = index * SUM_COLUMNS;
    size_t n = min_size(SUM_COLUMNS, loop->width - column);
    float sums[SUM_COLUMNS] = {0};

    for (size_t row = 0; row < loop->rows; row++)
        ctx->kernels->add(sums, sums, loop->matrix + row * loop->width + column, n);
    ctx->kernels->add(loop->sums + column, loop->sums + column, sums, n);
}

void add_column_sums(struct compute_context *ctx, float *sums, const float *matrix, size_t rows,
                     size_t width)
{
    parallel_for(ctx, divide_up(width, SUM_COLUMNS), column_sum_task,
                 &(struct column_sum_loop){sums, matrix, rows, width});
}
