#include "syzencoder/kernels/norm.h"

#include "packed.h"

#include "syzencoder/base/macros.h"

#include <math.h>

enum { TASK_ROWS = 8 };

struct forward {
    const struct norm *norm;
    const struct norm_call *call;
    bool quantize;
};

static void forward_rows(void *context, size_t index, struct core *core)
{
    const struct forward *job = context;
    const struct norm *norm = job->norm;
    const struct norm_call *call = job->call;
    size_t end = min_size((index + 1) * TASK_ROWS, call->rows);

    for (size_t row = index * TASK_ROWS; row < end; row++) {
        float *out = call->out + row * norm->width;

        core->kernels->normalize(out, call->in + row * norm->width, norm->gain, norm->bias,
                                 norm->epsilon, norm->width);
        if (job->quantize)
            linear_quantize_row(core, call->reader, call->quantized, row, out);
    }
}

void norm_forward(struct core *core, const struct norm *norm, const struct norm_call *call)
{
    struct forward job = {norm, call, call->reader && linear_is_int8(call->reader)};

    core_run(core, divide_up(call->rows, TASK_ROWS), forward_rows, &job);
    if (job.quantize)
        call->quantized->ready_for = call->reader;
}

struct backward {
    const struct norm *norm;
    float *gradient;
    const float *in;
    size_t rows;
};

/* The row's mean and variance cost less to compute again than to keep. */
static void backward_row(const struct norm *norm, float *gradient, const float *in)
{
    const float *gain = norm->gain;
    float width = (float)norm->width;
    float sum = 0;
    float squares = 0;
    float pull = 0;
    float pull_along_input = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < norm->width; i++)
        sum += in[i];

    float mean = sum / width;
#pragma omp simd reduction(+ : squares, pull, pull_along_input)
    for (size_t i = 0; i < norm->width; i++) {
        gradient[i] *= gain[i];
        squares += (in[i] - mean) * (in[i] - mean);
        pull += gradient[i];
        pull_along_input += gradient[i] * (in[i] - mean);
    }

    float variance = squares / width + norm->epsilon;
    float scale = 1 / sqrtf(variance);
    float offset = pull / width;
    float slope = pull_along_input / (width * variance);
#pragma omp simd
    for (size_t i = 0; i < norm->width; i++)
        gradient[i] = scale * (gradient[i] - offset - slope * (in[i] - mean));
}

static void backward_rows(void *context, size_t index, struct core *core)
{
    const struct backward *job = context;
    size_t width = job->norm->width;
    size_t end = min_size((index + 1) * TASK_ROWS, job->rows);

    (void)core;
    for (size_t row = index * TASK_ROWS; row < end; row++)
        backward_row(job->norm, job->gradient + row * width, job->in + row * width);
}

void norm_backward(struct core *core, const struct norm *norm, float *gradient, const float *in,
                   size_t rows)
{
    struct backward job = {norm, gradient, in, rows};

    core_run(core, divide_up(rows, TASK_ROWS), backward_rows, &job);
}
