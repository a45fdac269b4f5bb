/*
 * Stands, through the linker's --wrap, between a program and whatever it allocates with. A test
 * shares the file that $FAILURE_PLAN names, and says there which calls are to fail. jansson's
 * come here too, through the allocator that base/json.c gives it. oneDNN allocates for
 * itself, so if $FAIL_ONEDNN is set, the plan is for its calls instead.
 */
#include <assert.h>
#include <dnnl.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct plan {
    _Atomic uint64_t calls;
    _Atomic uint64_t first; /* the calls from `first` to before `end` fail */
    _Atomic uint64_t end;
    _Atomic uint64_t fatal; /* if not 0, the process is killed there instead */
} * plan;

static bool plan_is_for_onednn;

static bool fails(const char *function)
{
    if ((strncmp(function, "dnnl_", 5) == 0) != plan_is_for_onednn)
        return false;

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
        return fails(#name) ? (failure) : __real_##name arguments;                                 \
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
WRAP(dnnl_status_t, dnnl_primitive_create,
     (dnnl_primitive_t *out, const_dnnl_primitive_desc_t description), (out, description),
     dnnl_out_of_memory)
WRAP(dnnl_status_t, dnnl_primitive_execute,
     (const_dnnl_primitive_t primitive, dnnl_stream_t stream, int count, const dnnl_exec_arg_t *all),
     (primitive, stream, count, all), dnnl_out_of_memory)
WRAP(dnnl_status_t, dnnl_sgemm,
     (char turn_a, char turn_b, dnnl_dim_t m, dnnl_dim_t n, dnnl_dim_t k, float alpha, const float *a,
      dnnl_dim_t lda, const float *b, dnnl_dim_t ldb, float beta, float *c, dnnl_dim_t ldc),
     (turn_a, turn_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc), dnnl_out_of_memory)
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

    plan_is_for_onednn = getenv("FAIL_ONEDNN") != NULL;
    plan = __real_mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert(plan != MAP_FAILED);
    close(fd);
}
