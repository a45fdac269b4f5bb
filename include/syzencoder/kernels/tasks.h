/* Coarse tasks that may fail, spread over a backend's threads. */
#pragma once

#include "syzencoder/kernels/backend.h"

typedef bool fallible_task(void *context, size_t index, struct error *err);

/*
 * Runs `task` for every index below `count`, and starts no more after a failure. A task holds a
 * slot, so one that runs an encoder needs another backend than the encoder's.
 */
bool tasks_run(struct backend *backend, size_t count, fallible_task *task, void *context,
               struct error *err);
