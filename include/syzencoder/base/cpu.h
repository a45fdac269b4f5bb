#pragma once

#include <stddef.h>

/* How many threads can compute at once: the least of CPU affinity and cgroup quotas. At least 1. */
size_t cpu_budget(void);
