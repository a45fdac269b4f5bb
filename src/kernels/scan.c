#include "syzencoder/kernels/scan.h"

#include "context.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/span.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A tile of products stays in the first cache, and so does its block of narrow columns. */
    TILE_ROWS = 48,
    TILE_COLUMNS = 4 * PANEL,
    /* A task's rows share each block of columns that it fetches from memory. */
    TALLEST_BAND = 4 * TILE_ROWS,
    SHORTEST_BAND = 6,
    BANDS_PER_THREAD = 2,
};

struct scan_loop {
    const struct scan *scan;
    size_t band_rows;
};

/* A load that straddles two cache lines takes twice as long. */
static size_t panels_offset(const float *memory)
{
    return -(uintptr_t)memory / sizeof(float) % PANEL;
}

static bool make_room(struct scan_columns *columns, struct error *err)
{
    size_t used = columns->count * columns->width, panel = PANEL * columns->width;
    size_t old_offset = panels_offset(columns->memory);
    float *memory =
        memory_grow(columns->memory, &columns->capacity, PANEL + used + panel, sizeof(float), err);

    if (!memory)
        return false;
    columns->memory = memory;
    if (panels_offset(memory) != old_offset)
        memmove(memory + panels_offset(memory), memory + old_offset, used * sizeof(float));
    memset(memory + panels_offset(memory) + used, 0, panel * sizeof(float));
    return true;
}

/* [width][PANEL], for a column that is a multiple of PANEL. */
static float *panel_at(const struct scan_columns *columns, size_t column)
{
    return columns->memory + panels_offset(columns->memory) + column * columns->width;
}

bool scan_columns_add(struct scan_columns *columns, const float *vector, struct error *err)
{
    size_t lane = columns->count % PANEL;

    if (lane == 0 && !make_room(columns, err))
        return false;

    float *panel = panel_at(columns, columns->count++ - lane);
    for (size_t k = 0; k < columns->width; k++)
        panel[k * PANEL + lane] = vector[k];
    return true;
}

void scan_columns_release(struct scan_columns *columns)
{
    free(columns->memory);
    *columns = (struct scan_columns){0};
}

static void scan_tile(const struct scan *scan, const struct kernels *kernels, struct span rows,
                      size_t column, bool prefetch)
{
    const struct scan_columns *columns = scan->columns;
    size_t count = min_size(TILE_COLUMNS, columns->count - column);
    _Alignas(PANEL * sizeof(float)) float tile[TILE_ROWS][TILE_COLUMNS];

    kernels->matmul_f32(&(struct tile_matmul){
        .out = tile[0],
        .out_stride = TILE_COLUMNS,
        .left = scan->rows + rows.start * columns->width,
        .row_stride = columns->width,
        .k_stride = 1,
        .right = panel_at(columns, column),
        .M = span_length(rows),
        .N = round_up(count, PANEL),
        .K = columns->width,
        .upcoming = prefetch ? panel_at(columns, column + TILE_COLUMNS) : NULL,
    });
    for (size_t row = rows.start; row < rows.end; row++) {
        const float *products = tile[row - rows.start];

        if (!kernels->any_at_least(products, scan->floors[row], round_up(count, PANEL)))
            continue;
        for (size_t i = 0; i < count; i++) {
            if (products[i] >= scan->floors[row] && column + i >= scan->first_column)
                scan->visit(scan->context, row, column + i);
        }
    }
}

static void scan_band(void *context, size_t index, struct compute_context *ctx)
{
    const struct scan_loop *loop = context;
    const struct scan *scan = loop->scan;
    size_t start = index * loop->band_rows, count = scan->columns->count;
    size_t end = min_size(start + loop->band_rows, scan->row_count);

    for (size_t column = scan->first_column / PANEL * PANEL; column < count;
         column += TILE_COLUMNS) {
        for (size_t row = start; row < end; row += TILE_ROWS) {
            scan_tile(scan, ctx->kernels, (struct span){row, min_size(row + TILE_ROWS, end)},
                      column, row == start && count - column >= (size_t)2 * TILE_COLUMNS);
        }
    }
}

void scan_products(struct backend *backend, const struct scan *scan)
{
    if (scan->row_count == 0 || scan->first_column >= scan->columns->count)
        return;

    size_t bands = round_up(divide_up(scan->row_count, TALLEST_BAND),
                            BANDS_PER_THREAD * backend->choices.threads);
    struct scan_loop loop = {scan, round_up(divide_up(scan->row_count, bands), SHORTEST_BAND)};
    struct compute_context *ctx = compute_acquire(backend);

    parallel_for(ctx, divide_up(scan->row_count, loop.band_rows), scan_band, &loop);
    compute_release(ctx);
}

size_t scan_batch_rows(const struct backend *backend)
{
    return backend->choices.threads * BANDS_PER_THREAD * TALLEST_BAND / 2;
}

/* Each term of the sum adds half an epsilon at worst, and so does scaling each vector. */
float scan_rounding(size_t width)
{
    return (float)(width + 8) * FLT_EPSILON / 2;
}
