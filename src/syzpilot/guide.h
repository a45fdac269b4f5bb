/*
 * A thread that keeps each manager's guidance up to date with its task's classifier. What is owed
 * is in the database before it is sent, so after a crash the same version goes out with the same
 * bytes.
 */
#pragma once

#include "syzencoder/base/network.h"
#include "syzencoder/online/online.h"

enum guide_result { GUIDE_DELIVERED, GUIDE_REFUSED, GUIDE_FAILED, GUIDE_RESULT_COUNT };

struct guide;

/* It calls no host outside `allowed`, which may have changed since a task registered. */
struct guide *guide_start(const char *folder, struct service *service, struct online *online,
                          const struct networks *allowed, struct error *err);

/* Abandons what is under way, and frees it. */
void guide_stop(struct guide *guide);

/* These two are safe from any thread. */
void guide_wake(struct guide *guide);
uint64_t guide_attempts(const struct guide *guide, enum guide_result result);
