/*
 * A fixed number of seats, one per core that we may use. A thread computes only while it holds a
 * seat. A leader takes one and runs parallel loops; the team's own helper threads fill the seats
 * that are left and share those loops. So a lone leader gets every core, and many get one each.
 */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

struct team;

/*
 * `seat` is below the team's size, and no two running tasks have the same: use it to pick scratch.
 */
typedef void team_task(void *context, size_t index, size_t seat);

struct team *team_new(size_t size, struct error *err);

/* Every leader must have left. */
void team_free(struct team *team);

/* Waits for a seat. Helpers give theirs up as soon as their current tasks end. */
size_t team_join(struct team *team);
void team_leave(struct team *team, size_t seat);

/*
 * Runs `task` for every index below `count` and returns when all have ended. Each thread gets runs
 * of consecutive indexes, so a task may prefetch for the next.
 */
void team_run(struct team *team, size_t seat, size_t count, team_task *task, void *context);
