#include "testing.h"

#include "syzencoder/base/team.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { SEATS = 4, LEADERS = 6, MOST_TASKS = 70 };

static struct team *team;
static atomic_bool seat_taken[SEATS];
static atomic_int faults;

static void count_visit(void *visits, size_t index, size_t seat)
{
    faults += atomic_exchange(&seat_taken[seat], true);
    ((int *)visits)[index]++;
    sched_yield();
    seat_taken[seat] = false;
}

static void *lead(void *chance)
{
    for (int round = 0; round < 100; round++) {
        int visits[MOST_TASKS] = {0};
        size_t count = random_below(chance, MOST_TASKS);
        size_t seat = team_join(team);

        team_run(team, seat, count, count_visit, visits);
        team_leave(team, seat);
        for (size_t i = 0; i < MOST_TASKS; i++)
            faults += visits[i] != (i < count);
    }
    return NULL;
}

START_TEST(every_task_runs_once_and_no_seat_is_shared)
{
    struct error err;
    pthread_t leaders[LEADERS];
    struct random chances[LEADERS];

    assert_ok(team = team_new(SEATS, &err));
    for (int i = 0; i < _i; i++) {
        chances[i].state = (uint64_t)i;
        ck_assert_int_eq(pthread_create(&leaders[i], NULL, lead, &chances[i]), 0);
    }
    for (int i = 0; i < _i; i++)
        pthread_join(leaders[i], NULL);
    team_free(team);
    ck_assert_int_eq(faults, 0);
}
END_TEST

static void meet(void *barrier, size_t index, size_t seat)
{
    (void)index;
    pthread_barrier_wait(barrier);
    seat_taken[seat] = true;
}

/* The tasks wait for each other, so this ends only if all run at once. */
START_TEST(a_lone_leader_gets_every_seat)
{
    struct error err;
    pthread_barrier_t barrier;

    assert_ok(team = team_new(SEATS, &err));
    pthread_barrier_init(&barrier, NULL, SEATS);

    size_t seat = team_join(team);
    team_run(team, seat, SEATS, meet, &barrier);
    team_leave(team, seat);
    team_free(team);
    for (size_t i = 0; i < SEATS; i++)
        ck_assert(seat_taken[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("team");
    TCase *tcase = test_case(suite, "team");

    tcase_add_loop_test(tcase, every_task_runs_once_and_no_seat_is_shared, 1, LEADERS + 1);
    tcase_add_test(tcase, a_lone_leader_gets_every_seat);
    return suite;
}
