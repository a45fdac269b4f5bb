#pragma once

#include <stddef.h>

/*
 * The tightest CPU quota on this process's groups and their ancestors, rounded up to whole
 * processors, or SIZE_MAX if there is none. `root` goes before every path: "" for the real system.
 */
size_t cgroup_cpu_quota(const char *root);
