/*
 * Stands, through the linker's --wrap, between a program and whatever it allocates with. A test
 * shares the file that $FAILURE_PLAN names, and says there which calls are to fail. jansson's
 * come here too, through the allocator that base/json.c gives it.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct plan {
    _Atomic uint64_t calls;
    _Atomic uint64_t first; /* the calls from `first` to before `end` fail */
    _Atomic uint64_t end;
    _Atomic uint64_t fatal; /* if not 0, the process is killed there instead */
} * plan;

static bool fails(void)
{
    uint64_t call = plan->calls++;

    if (call < plan->first || call >= plan->end)
        return false;
    if (plan->fatal)
        raise(SIGKILL);
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, parameters, arguments, failure)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails() ? (failure) : __real_##name arguments;                                      \
    }

/* clang-format off */
WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL)
WRAP(void *, mmap, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset), MAP_FAILED)
WRAP(int, pthread_create,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *data),
     (thread, attributes, start, data), EAGAIN)
WRAP(int, vasprintf, (char **out, const char *format, va_list values), (out, format, values), -1)
WRAP(void *, pcre2_match_data_create_8, (uint32_t pairs, void *context), (pairs, context), NULL)
/* clang-format on */

/* What _FORTIFY_SOURCE turns vasprintf() into. */
int __wrap___vasprintf_chk(char **out, int level, const char *format, va_list values);
int __wrap___vasprintf_chk(char **out, int level, const char *format, va_list values)
{
    (void)level;
    return __wrap_vasprintf(out, format, values);
}

__attribute__((constructor)) static void share_plan(void)
{
    const char *path = getenv("FAILURE_PLAN");
    int fd = path ? open(path, O_RDWR) : -1;

    plan = __real_mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert(plan != MAP_FAILED);
    close(fd);
}
