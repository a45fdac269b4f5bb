#include "testing.h"

#include "../../src/kernels/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { SLOTS = 4, LEADERS = 6, MOST_TASKS = 70 };

static struct thread_pool *pool;
static atomic_bool slot_taken[SLOTS];
static atomic_int faults;

static void count_visit(void *visits, size_t index, size_t slot)
{
    faults += atomic_exchange(&slot_taken[slot], true);
    ((int *)visits)[index]++;
    sched_yield();
    slot_taken[slot] = false;
}

static void *lead(void *chance)
{
    for (int round = 0; round < 100; round++) {
        int visits[MOST_TASKS] = {0};
        size_t count = random_below(chance, MOST_TASKS);
        size_t slot = thread_pool_join(pool);

        thread_pool_run(pool, slot, count, count_visit, visits);
        thread_pool_leave(pool, slot);
        for (size_t i = 0; i < MOST_TASKS; i++)
            faults += visits[i] != (i < count);
    }
    return NULL;
}

START_TEST(every_task_runs_once_and_no_slot_is_shared)
{
    struct error err;
    pthread_t leaders[LEADERS];
    struct random chances[LEADERS];

    assert_ok(pool = thread_pool_new(SLOTS, &err));
    for (int i = 0; i < _i; i++) {
        chances[i].state = (uint64_t)i;
        ck_assert_int_eq(pthread_create(&leaders[i], NULL, lead, &chances[i]), 0);
    }
    for (int i = 0; i < _i; i++)
        pthread_join(leaders[i], NULL);
    thread_pool_free(pool);
    ck_assert_int_eq(faults, 0);
}
END_TEST

static void meet(void *barrier, size_t index, size_t slot)
{
    (void)index;
    pthread_barrier_wait(barrier);
    slot_taken[slot] = true;
}

/* The tasks wait for each other, so this ends only if all run at once. */
START_TEST(a_lone_leader_gets_every_slot)
{
    struct error err;
    pthread_barrier_t barrier;

    assert_ok(pool = thread_pool_new(SLOTS, &err));
    pthread_barrier_init(&barrier, NULL, SLOTS);

    size_t slot = thread_pool_join(pool);
    thread_pool_run(pool, slot, SLOTS, meet, &barrier);
    thread_pool_leave(pool, slot);
    thread_pool_free(pool);
    for (size_t i = 0; i < SLOTS; i++)
        ck_assert(slot_taken[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("thread_pool");
    TCase *tcase = test_case(suite, "thread_pool");

    tcase_add_loop_test(tcase, every_task_runs_once_and_no_slot_is_shared, 1, LEADERS + 1);
    tcase_add_test(tcase, a_lone_leader_gets_every_slot);
    return suite;
}
