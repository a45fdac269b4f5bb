/* A thread that sends the stored guidance to all managers at once, so that none waits for another.
 */
#pragma once

#include "tasks.h"

enum courier_result { COURIER_DELIVERED, COURIER_REFUSED, COURIER_FAILED, COURIER_RESULT_COUNT };

struct courier *courier_start(struct tasks *tasks, const struct networks *allowed,
                              struct error *err);

/* Abandons what is under way, and frees it. */
void courier_stop(struct courier *courier);

/* These two are safe from any thread. */
void courier_wake(struct courier *courier);
uint64_t courier_attempts(const struct courier *courier, enum courier_result result);
