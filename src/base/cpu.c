#include "syzencoder/base/cpu.h"

#include "cgroup.h"
#include "syzencoder/base/macros.h"

#include <sched.h>
#include <unistd.h>

static size_t allowed_processors(void)
{
    /* One cpu_set_t is too small for a kernel built for more than 1,024 processors. */
    cpu_set_t sets[8];

    if (sched_getaffinity(0, sizeof sets, sets) == 0)
        return (size_t)CPU_COUNT_S(sizeof sets, sets);

    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (size_t)online : 1;
}

size_t cpu_budget(void)
{
    return min_size(allowed_processors(), cgroup_cpu_quota(""));
}
