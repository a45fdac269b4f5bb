#include "syzencoder/kernels/gemm.h"

#include "context.h"
#include "onednn.h"

#include "syzencoder/base/macros.h"

enum { SMALLEST_TILE = 64, LARGEST_TILE = 768, SUM_COLUMNS = 64 };

struct tiling {
    const struct gemm *product;
    size_t rows, columns; /* of a tile */
    struct first_failure failure;
};

static size_t tiles_across(const struct tiling *job)
{
    return divide_up(job->product->columns, job->columns);
}

static size_t tile_count(const struct tiling *job)
{
    return divide_up(job->product->rows, job->rows) * tiles_across(job);
}

/* oneDNN packs both operands for every tile, so tiles stay as large and square as they can. */
static void choose_tiles(struct tiling *job, size_t contexts)
{
    for (;;) {
        size_t *side = job->rows >= job->columns ? &job->rows : &job->columns;

        if (*side <= SMALLEST_TILE || (*side <= LARGEST_TILE && tile_count(job) >= contexts))
            return;
        *side = round_up(divide_up(*side, 2), PANEL);
    }
}

static void multiply_tile(void *context, size_t index, struct compute_context *ctx)
{
    struct tiling *job = context;
    const struct gemm *p = job->product;
    size_t row = index / tiles_across(job) * job->rows;
    size_t column = index % tiles_across(job) * job->columns;
    struct error err;

    (void)ctx;
    onednn_stay_on_this_thread();

    dnnl_status_t status =
        dnnl_sgemm(p->left.transposed ? 'T' : 'N', p->right.transposed ? 'T' : 'N',
                   (dnnl_dim_t)min_size(job->rows, p->rows - row),
                   (dnnl_dim_t)min_size(job->columns, p->columns - column), (dnnl_dim_t)p->depth, 1,
                   p->left.values + row * (p->left.transposed ? 1 : p->depth),
                   (dnnl_dim_t)(p->left.transposed ? p->rows : p->depth),
                   p->right.values + column * (p->right.transposed ? p->depth : 1),
                   (dnnl_dim_t)(p->right.transposed ? p->depth : p->columns), p->accumulate ? 1 : 0,
                   p->out + row * p->columns + column, (dnnl_dim_t)p->columns);
    if (!onednn_check(status, "multiply", &err))
        report_failure(&job->failure, &err);
}

bool gemm(struct compute_context *ctx, const struct gemm *product, struct error *err)
{
    struct tiling job = {product, product->rows, product->columns, .failure.err = err};

    choose_tiles(&job, ctx->backend->choices.threads);
    parallel_for(ctx, tile_count(&job), multiply_tile, &job);
    return !job.failure.failed;
}

struct summation {
    float *sums;
    const float *matrix;
    size_t rows, width;
};

static void sum_columns(void *context, size_t index, struct compute_context *ctx)
{
    const struct summation *job = context;
    size_t column = index * SUM_COLUMNS;
    size_t n = min_size(SUM_COLUMNS, job->width - column);
    float sums[SUM_COLUMNS] = {0};

    for (size_t row = 0; row < job->rows; row++)
        ctx->kernels->add(sums, sums, job->matrix + row * job->width + column, n);
    ctx->kernels->add(job->sums + column, job->sums + column, sums, n);
}

void add_column_sums(struct compute_context *ctx, float *sums, const float *matrix, size_t rows,
                     size_t width)
{
    parallel_for(ctx, divide_up(width, SUM_COLUMNS), sum_columns,
                 &(struct summation){sums, matrix, rows, width});
}
