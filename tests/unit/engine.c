/* The engine's data structures, with no threads and no clock. */
#include "testing.h"

#include "../../src/engine/batcher.h"
#include "../../src/engine/cache.h"

enum { BUDGET = 512, LANES = 5, ITEMS = 200 };

static struct batcher batcher;
static struct batcher_lane lanes[LANES];
static struct batcher_item items[ITEMS];
static size_t item_count;
static const char kinds[2];

static void start(void)
{
    batcher_init(&batcher, BUDGET);
    for (size_t i = 0; i < LANES; i++)
        batcher_lane_init(&lanes[i], &kinds[i == LANES - 1]);
}

static void add(size_t lane, size_t length)
{
    items[item_count].length = length;
    batcher_add(&batcher, &lanes[lane], &items[item_count++]);
}

/* Spells the next batch as letters: "a" is the first item that was added. */
static const char *next_batch(void)
{
    static char letters[ITEMS + 1];
    struct batcher_fill fill = {0};
    char *end = letters;

    for (const struct batcher_item *item; (item = batcher_take(&batcher, &fill));)
        *end++ = (char)('a' + (item - items));
    *end = '\0';
    return letters;
}

START_TEST(a_batch_takes_like_lengths_of_one_kind_up_to_the_budget)
{
    add(0, 200);
    add(1, 20);
    add(2, 150);
    add(LANES - 1, 100);
    add(3, 162);
    add(0, 100);
    ck_assert_str_eq(next_batch(), "ace");
    ck_assert_str_eq(next_batch(), "bf");
    ck_assert_str_eq(next_batch(), "d");
    ck_assert(batcher_is_empty(&batcher));
}
END_TEST

START_TEST(a_small_request_waits_one_batch_for_a_large_one)
{
    for (int i = 0; i < 4; i++)
        add(0, 2 * BUDGET);
    ck_assert_str_eq(next_batch(), "a");
    add(1, 10);
    ck_assert_str_eq(next_batch(), "b");
    ck_assert_str_eq(next_batch(), "e");
    batcher_remove(&items[2]);
    ck_assert_str_eq(next_batch(), "d");
    ck_assert_str_eq(next_batch(), "");
}
END_TEST

START_TEST(every_item_comes_out_once_and_no_lane_starves)
{
    struct random chance = {(uint64_t)_i};
    size_t lane_of[ITEMS];
    size_t waited[LANES] = {0};
    size_t taken = 0;

    for (size_t i = 0; i < ITEMS; i++)
        add(lane_of[i] = random_below(&chance, LANES), 1 + random_below(&chance, 8U << i % 8));
    while (!batcher_is_empty(&batcher)) {
        struct batcher_fill fill = {0};

        for (const struct batcher_item *item; (item = batcher_take(&batcher, &fill)); taken++) {
            ck_assert_ptr_eq(lanes[lane_of[item - items]].kind, fill.kind);
            waited[lane_of[item - items]] = 0;
        }
        ck_assert(fill.tokens <= BUDGET || fill.tokens == fill.first_length);
        for (size_t i = 0; i < LANES; i++)
            ck_assert(list_is_empty(&lanes[i].items) || waited[i]++ < LANES);
    }
    ck_assert_uint_eq(taken, ITEMS);
}
END_TEST

static bool holds(struct cache *cache, int key)
{
    struct digest digest = digest_of(&key, sizeof key);
    int result[256];

    return cache_get(cache, &digest, result) && result[255] == key;
}

START_TEST(the_cache_drops_what_was_used_longest_ago)
{
    static const char huge[8 * KIB];
    struct error err;
    struct cache cache;

    assert_ok(cache_init(&cache, 64 * KIB, &err));
    for (int key = 0; key < 200; key++) {
        struct digest digest = digest_of(&key, sizeof key);
        int result[256] = {[255] = key};

        cache_put(&cache, &digest, result, sizeof result);
        ck_assert(holds(&cache, 0));
        ck_assert_uint_le(cache.used, 64 * KIB);
    }
    ck_assert(holds(&cache, 199) && holds(&cache, 150));
    ck_assert(!holds(&cache, 130) && !holds(&cache, 1));

    size_t used = cache.used;
    cache_put(&cache, &(struct digest){0}, huge, sizeof huge);
    ck_assert_uint_eq(cache.used, used);
    cache_release(&cache);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("engine");
    TCase *tcase = test_case(suite, "engine");

    tcase_add_checked_fixture(tcase, start, NULL);
    tcase_add_test(tcase, a_batch_takes_like_lengths_of_one_kind_up_to_the_budget);
    tcase_add_test(tcase, a_small_request_waits_one_batch_for_a_large_one);
    tcase_add_loop_test(tcase, every_item_comes_out_once_and_no_lane_starves, 0, 10);
    tcase_add_test(tcase, the_cache_drops_what_was_used_longest_ago);
    return suite;
}
