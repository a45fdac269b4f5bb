#include "syzencoder/base/team.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/list.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

/*
 * A pass is hundreds of loops with microseconds between them, and waking a sleeper takes longer
 * than that. So a thread in the middle of a pass polls for this long before it sleeps.
 */
#define POLL_SECONDS 100e-6

/* Lives on its leader's stack. */
struct loop {
    struct list link;
    team_task *task;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_size_t helpers;
};

/* `lock` guards every change. The atomics are also read without it, as hints. */
struct team {
    pthread_mutex_t lock;
    pthread_cond_t loop_opened;
    pthread_cond_t seat_freed;
    pthread_cond_t helper_left;
    struct list loops;
    size_t size;
    size_t *free_seats;
    size_t free_count;
    atomic_size_t leaders; /* seated or waiting */
    atomic_size_t waiting_leaders;
    size_t next_ticket; /* leaders are seated in turn, or a busy one would keep its seat for ever */
    size_t now_serving;
    atomic_size_t loops_opened;
    bool stopping;
    pthread_t *helpers;
    size_t helper_count;
};

/* Runs shrink as the loop drains, so that threads of unequal speed still end together. */
static bool run_some(struct loop *loop, size_t threads, size_t seat)
{
    size_t first = loop->next;
    size_t end;

    do {
        if (first == loop->count)
            return false;
        end = first + divide_up(loop->count - first, 2 * threads);
    } while (!atomic_compare_exchange_weak(&loop->next, &first, end));

    for (size_t index = first; index < end; index++)
        loop->task(loop->context, index, seat);
    return true;
}

/* Returns whether `value` stopped being `seen` in time. */
static bool poll_for_change(const atomic_size_t *value, size_t seen)
{
    double deadline = clock_seconds() + POLL_SECONDS;

    while (*value == seen) {
        if (clock_seconds() > deadline)
            return false;
        sched_yield();
    }
    return true;
}

static void release_seat(struct team *team, size_t seat)
{
    team->free_seats[team->free_count++] = seat;
    pthread_cond_broadcast(&team->seat_freed);
}

static struct loop *neediest_loop(struct team *team)
{
    struct loop *neediest = NULL;

    if (team->free_count <= team->waiting_leaders)
        return NULL;
    list_for_each (node, &team->loops) {
        struct loop *loop = CONTAINER_OF(node, struct loop, link);

        if (loop->next < loop->count && (!neediest || loop->helpers < neediest->helpers))
            neediest = loop;
    }
    return neediest;
}

/* Called with the lock, which it drops while it works. */
static void help(struct team *team, struct loop *loop)
{
    size_t seat = team->free_seats[--team->free_count];

    loop->helpers++;
    pthread_mutex_unlock(&team->lock);
    while (team->waiting_leaders == 0 && run_some(loop, team->size, seat))
        continue;
    pthread_mutex_lock(&team->lock);
    release_seat(team, seat);
    if (--loop->helpers == 0)
        pthread_cond_broadcast(&team->helper_left);
}

static void *helper_main(void *argument)
{
    struct team *team = argument;
    bool just_helped = false;

    pthread_mutex_lock(&team->lock);
    while (!team->stopping) {
        struct loop *loop = neediest_loop(team);

        if (loop) {
            help(team, loop);
            just_helped = true;
        } else if (just_helped && team->leaders < team->size) {
            size_t seen = team->loops_opened;

            pthread_mutex_unlock(&team->lock);
            just_helped = poll_for_change(&team->loops_opened, seen);
            pthread_mutex_lock(&team->lock);
        } else {
            pthread_cond_wait(&team->loop_opened, &team->lock);
        }
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

static void open_loop(struct team *team, struct loop *loop)
{
    pthread_mutex_lock(&team->lock);
    list_append(&team->loops, &loop->link);
    size_t wanted = min_size(team->free_count, loop->count - 1);
    pthread_mutex_unlock(&team->lock);

    team->loops_opened++;
    while (wanted-- > 0)
        pthread_cond_signal(&team->loop_opened);
}

static void close_loop(struct team *team, struct loop *loop)
{
    size_t helpers;

    while ((helpers = loop->helpers) > 0 && poll_for_change(&loop->helpers, helpers))
        continue;

    pthread_mutex_lock(&team->lock);
    list_remove(&loop->link);
    while (loop->helpers > 0)
        pthread_cond_wait(&team->helper_left, &team->lock);
    pthread_mutex_unlock(&team->lock);
}

void team_run(struct team *team, size_t seat, size_t count, team_task *task, void *context)
{
    struct loop loop = {.task = task, .context = context, .count = count};
    bool shared = count > 1 && team->leaders < team->size;

    if (shared)
        open_loop(team, &loop);
    while (run_some(&loop, team->size, seat))
        continue;
    if (shared)
        close_loop(team, &loop);
}

size_t team_join(struct team *team)
{
    pthread_mutex_lock(&team->lock);
    size_t ticket = team->next_ticket++;

    team->leaders++;
    while (team->free_count == 0 || ticket != team->now_serving) {
        team->waiting_leaders++;
        pthread_cond_wait(&team->seat_freed, &team->lock);
        team->waiting_leaders--;
    }
    size_t seat = team->free_seats[--team->free_count];
    if (++team->now_serving != team->next_ticket)
        pthread_cond_broadcast(&team->seat_freed);
    pthread_mutex_unlock(&team->lock);
    return seat;
}

void team_leave(struct team *team, size_t seat)
{
    pthread_mutex_lock(&team->lock);
    team->leaders--;
    release_seat(team, seat);
    pthread_mutex_unlock(&team->lock);
}

static bool start_helpers(struct team *team, struct error *err)
{
    team->free_seats = memory_new(team->size, sizeof *team->free_seats, err);
    team->helpers = memory_new(team->size, sizeof *team->helpers, err);
    if (!team->free_seats || !team->helpers)
        return false;
    for (size_t seat = team->size; seat-- > 0;)
        team->free_seats[team->free_count++] = seat;

    /* Helpers have nothing to do without a leader, who takes one seat. */
    for (; team->helper_count + 1 < team->size; team->helper_count++) {
        errno = pthread_create(&team->helpers[team->helper_count], NULL, helper_main, team);
        if (errno)
            return error_from_errno(err, "cannot start %zu threads", team->size);
    }
    return true;
}

struct team *team_new(size_t size, struct error *err)
{
    struct team *team = memory_new(1, sizeof *team, err);

    if (!team)
        return NULL;
    team->size = size;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->loop_opened, NULL);
    pthread_cond_init(&team->seat_freed, NULL);
    pthread_cond_init(&team->helper_left, NULL);
    list_init(&team->loops);
    if (!start_helpers(team, err)) {
        team_free(team);
        return NULL;
    }
    return team;
}

void team_free(struct team *team)
{
    if (!team)
        return;
    pthread_mutex_lock(&team->lock);
    team->stopping = true;
    pthread_cond_broadcast(&team->loop_opened);
    pthread_mutex_unlock(&team->lock);
    for (size_t i = 0; i < team->helper_count; i++)
        pthread_join(team->helpers[i], NULL);

    pthread_cond_destroy(&team->helper_left);
    pthread_cond_destroy(&team->seat_freed);
    pthread_cond_destroy(&team->loop_opened);
    pthread_mutex_destroy(&team->lock);
    free(team->helpers);
    free(team->free_seats);
    free(team);
}
