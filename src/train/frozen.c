#include "frozen.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/base/log.h"
#include "syzencoder/encoder/encoder.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file is this, and then the examples' rows in the order of the dataset. */
struct header {
    char format[32];
    struct digest identity;
};

struct frozen {
    struct frozen_plan plan;
    int fd;
    size_t row_size; /* in bytes */
};

static bool keeps_means(const struct frozen *frozen)
{
    return frozen->plan.layers == frozen->plan.model->config.layers;
}

static size_t rows_of(const struct frozen *frozen, const struct example *example)
{
    return keeps_means(frozen) ? 1 : example->count;
}

static uint64_t start_of(const struct frozen *frozen, const struct example *example)
{
    const struct dataset *dataset = frozen->plan.dataset;
    ptrdiff_t row = keeps_means(frozen) ? example - dataset->examples : example->ids - dataset->ids;

    return sizeof(struct header) + (uint64_t)row * frozen->row_size;
}

static uint64_t end_of(const struct frozen *frozen, const struct example *example)
{
    return start_of(frozen, example) + rows_of(frozen, example) * frozen->row_size;
}

/* Leaves the file ending after the last whole example, and takes those that it has off `rest`. */
static bool recover(struct frozen *frozen, struct selection *rest, struct error *err)
{
    const char *path = frozen->plan.path;
    struct header wanted = {"syzencoder-frozen 1\n", frozen->plan.identity}, found;
    struct stat status;
    uint64_t end = 0;

    if (fstat(frozen->fd, &status) == 0 &&
        pread(frozen->fd, &found, sizeof found, 0) == sizeof found &&
        memcmp(&found, &wanted, sizeof wanted) == 0) {
        while (rest->count > 0 && end_of(frozen, rest->examples[0]) <= (uint64_t)status.st_size) {
            end = end_of(frozen, rest->examples[0]);
            *rest = selection_slice(*rest, 1, SIZE_MAX);
        }
    }
    if (ftruncate(frozen->fd, (off_t)end) != 0)
        return error_from_errno(err, "cannot write %s", path);
    return end > 0 || file_write(frozen->fd, path, &wanted, sizeof wanted, err);
}

static bool append(const struct frozen *frozen, const struct batch *batch, const float *states,
                   float *mean, struct error *err)
{
    size_t hidden = frozen->plan.model->config.hidden;

    if (!floats_are_finite(states, batch->tokens * hidden))
        return error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
    if (!keeps_means(frozen))
        return file_write(frozen->fd, frozen->plan.path, states, batch->tokens * frozen->row_size,
                          err);
    for (size_t i = 0; i < batch->count; i++) {
        floats_mean(mean, states + batch->sequences[i].start * hidden,
                    span_length(batch->sequences[i]), hidden);
        if (!file_write(frozen->fd, frozen->plan.path, mean, frozen->row_size, err))
            return false;
    }
    return true;
}

static bool compute(const struct frozen *frozen, struct workbench *bench, struct selection rest,
                    struct error *err)
{
    const struct frozen_plan *plan = &frozen->plan;
    size_t total = plan->dataset->count;
    struct fixed_encoder fixed = {0};
    float *mean = memory_new(1, frozen->row_size, err);
    bool ok = mean && fixed_encoder_init(&fixed, bench, plan->model, plan->changes, err);

    log_info("computing the frozen layers for %zu programs into %s, which will take %.0f MB",
             rest.count, plan->path,
             (double)end_of(frozen, &plan->dataset->examples[total - 1]) / 1e6);
    while (ok && rest.count > 0) {
        struct batch *batch = &fixed.workspace->batch;

        selection_fill(&rest, batch);

        struct forward_args args = {plan->model->config.layers - plan->layers,
                                    .states = fixed.states};

        ok = encoder_forward(fixed.encoder, fixed.workspace, args, err) &&
             append(frozen, batch, fixed.states, mean, err) &&
             workbench_pulse(bench, err, "frozen layers: %zu of %zu programs", total - rest.count,
                             total);
    }
    fixed_encoder_release(&fixed);
    free(mean);
    return ok;
}

static bool complete(struct frozen *frozen, struct workbench *bench, struct error *err)
{
    const char *path = frozen->plan.path;
    struct selection all;

    frozen->fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (frozen->fd < 0)
        return error_from_errno(err, "cannot create %s", path);
    if (flock(frozen->fd, LOCK_EX | LOCK_NB) != 0)
        return error_from_errno(err, "another run is using %s", path);
    if (!selection_of_all(&all, frozen->plan.dataset, err))
        return false;

    struct selection rest = all;
    bool ok = recover(frozen, &rest, err) && (rest.count == 0 || compute(frozen, bench, rest, err));
    free(all.examples);
    return ok;
}

struct frozen *frozen_new(const struct frozen_plan *plan, struct workbench *bench,
                          struct error *err)
{
    struct frozen *frozen = memory_new(1, sizeof *frozen, err);

    if (!frozen)
        return NULL;
    *frozen = (struct frozen){*plan, -1, plan->model->config.hidden * sizeof(float)};
    if (!complete(frozen, bench, err)) {
        frozen_free(frozen);
        return NULL;
    }
    return frozen;
}

void frozen_free(struct frozen *frozen)
{
    if (frozen && frozen->fd >= 0)
        close(frozen->fd);
    free(frozen);
}

bool frozen_fill(const struct frozen *frozen, struct selection *rest, struct selection *taken,
                 struct batch *batch, float *states, struct error *err)
{
    *taken = keeps_means(frozen) ? selection_fill_pooled(rest, batch) : selection_fill(rest, batch);
    for (size_t i = 0; i < taken->count; i++) {
        struct span rows = batch->sequences[i];

        if (!file_read_at(
                frozen->fd, frozen->plan.path, (char *)states + rows.start * frozen->row_size,
                span_length(rows) * frozen->row_size, start_of(frozen, taken->examples[i]), err))
            return false;
    }
    return true;
}
