/* The inside of a job. From its submission to its end, the engine's lock guards all of it. */
#pragma once

#include "batcher.h"
#include "table.h"

#include "syzencoder/engine/job.h"

enum task_state { TASK_WAITING, TASK_RUNNING, TASK_ENDED };

struct task {
    struct pooling pooling;
    struct job *job;
    enum task_state state;
    struct table_entry keyed; /* by all that decides its result */
    struct list twins;        /* a ring of the tasks in flight that have the same key */
    struct batcher_item item;
    struct list in_batch;
};

struct job {
    const struct encoder *encoder;
    struct error failure; /* ERROR_NONE until it fails or is cancelled */
    void (*ended)(void *data);
    void *data;

    struct task *tasks;
    size_t task_count;
    size_t task_capacity;
    size_t tokens;
    size_t open_tasks;
    struct batcher_lane lane;

    struct integrated_gradients **integrations;
    size_t integration_count;
    size_t integration_capacity;
    size_t integrations_done;
    struct list in_background;
};

static inline bool job_has_failed(const struct job *job)
{
    return job->failure.kind != ERROR_NONE;
}

static inline size_t task_floats(const struct task *task)
{
    return task->pooling.span_count * task->job->encoder->device->config->hidden;
}

/*
 * Longest first: like lengths meet in the batcher, and the short ones even out the workers' ends.
 */
void job_sort_tasks(struct job *job);
