/* The process's limits and threads, settled before anything depends on them. */
#include "daemon.h"
#include "supervisor.h"

#include "syzencoder/base/environment.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

enum {
    MOST_POOL_THREADS = 1024, /* libuv's own bound */
    FEWEST_DESCRIPTORS = 16,
};

static bool raise_descriptor_limit(struct error *err)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_max >= FEWEST_DESCRIPTORS ||
           error_set(err, ERROR_SYSTEM, "cannot start with fewer than %d open files (ulimit -n)",
                     FEWEST_DESCRIPTORS);
}

static void *wait_for_release(void *lock)
{
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return NULL;
}

/* libuv aborts, without a word, if it cannot start its pool. So see first that it could. */
static bool try_pool_threads(struct error *err)
{
    size_t wanted =
        min_size(strtoul(environment_get("UV_THREADPOOL_SIZE", "1"), NULL, 10), MOST_POOL_THREADS);
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_t threads[MOST_POOL_THREADS];
    size_t started = 0;
    int status = 0;

    pthread_mutex_lock(&lock);
    /* One more leaves room for what is allocated before the pool starts. */
    while (status == 0 && started < min_size(wanted + 1, MOST_POOL_THREADS)) {
        status = pthread_create(&threads[started], NULL, wait_for_release, &lock);
        started += status == 0;
    }
    pthread_mutex_unlock(&lock);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return status == 0 ||
           error_set(err, ERROR_MEMORY,
                     "cannot start %zu threads: the limit on memory (ulimit -v) or on processes "
                     "(ulimit -u) is too low",
                     wanted);
}

bool process_prepare(struct error *err)
{
    /* A closed socket and a full quota are errors to report, not reasons to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    /* Twice libuv's default, so that a few large requests leave threads for the small ones. */
    if (setenv("UV_THREADPOOL_SIZE", "8", false) != 0)
        return error_no_memory(err);

#ifdef M_MMAP_THRESHOLD
    /* Usual bodies reuse pages. Left alone, glibc would raise both, and keep far more. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    mallopt(M_ARENA_MAX, 4);
#endif
    return raise_descriptor_limit(err) && log_detach(err) && supervisor_connect(err) &&
           try_pool_threads(err);
}

void process_finish(void)
{
    supervisor_disconnect();
    log_finish();
}
