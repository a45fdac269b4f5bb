/* The engine's data structures, with no threads and no clock. */
#include "testing.h"

#include "../../src/engine/background.h"
#include "../../src/engine/queue.h"

#include <math.h>

enum { BUDGET = 512, REQUESTS = 5, ITEMS = 200, HIDDEN = 2 };

/* Nothing runs on this device: the tests write the results themselves. */
static const struct model_config config = {.hidden = HIDDEN};
static struct device device = {.config = &config};
static const struct encoder encoders[] = {{&device, .serial = 1}, {&device, .serial = 2}};
static struct error err;

static struct batcher batcher;
static struct request_queue requests[REQUESTS];
static struct batcher_item items[ITEMS];
static size_t item_count;

static void batcher_setup(void)
{
    batcher_init(&batcher, BUDGET);
    for (size_t i = 0; i < REQUESTS; i++)
        request_queue_init(&requests[i], &encoders[i == REQUESTS - 1]);
}

static void add(size_t request, size_t length)
{
    items[item_count].length = length;
    batcher_add(&batcher, &requests[request], &items[item_count++]);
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

START_TEST(a_batch_takes_similar_lengths_of_one_encoder_up_to_the_budget)
{
    add(0, 200);
    add(1, 20);
    add(2, 150);
    add(REQUESTS - 1, 100);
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

START_TEST(every_item_comes_out_once_and_no_request_starves)
{
    struct random chance = {(uint64_t)_i};
    size_t request_of[ITEMS];
    size_t waited[REQUESTS] = {0};
    size_t taken = 0;

    for (size_t i = 0; i < ITEMS; i++)
        add(request_of[i] = random_below(&chance, REQUESTS),
            1 + random_below(&chance, 8U << i % 8));
    while (!batcher_is_empty(&batcher)) {
        struct batcher_fill fill = {0};

        for (const struct batcher_item *item; (item = batcher_take(&batcher, &fill)); taken++) {
            ck_assert_ptr_eq(requests[request_of[item - items]].encoder, fill.encoder);
            waited[request_of[item - items]] = 0;
        }
        ck_assert(fill.tokens <= BUDGET || fill.tokens == fill.first_length);
        for (size_t i = 0; i < REQUESTS; i++)
            ck_assert(list_is_empty(&requests[i].items) || waited[i]++ < REQUESTS);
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

START_TEST(a_cache_whose_entries_are_all_in_use_keeps_its_bound)
{
    struct cache cache;

    assert_ok(cache_init(&cache, 64 * KIB, &err));
    for (int key = 0; key < 200; key++) {
        struct digest digest = digest_of(&key, sizeof key);
        int result[256] = {[255] = key};

        cache_put(&cache, &digest, result, sizeof result);
        ck_assert(holds(&cache, key));
        ck_assert_uint_le(cache.used, 64 * KIB);
    }
    cache_release(&cache);
    ck_assert_uint_eq(cache.used, 0);
}
END_TEST

START_TEST(the_cache_drops_what_was_used_longest_ago)
{
    static const char huge[8 * KIB];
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

enum { QUEUE_TOKENS = 100, MAX_SEQUENCES = 12 };

/* Sequences are spelled as letters. Each has LENGTH tokens, and two of them fill a batch. */
enum { LENGTH = 10, BATCH_TOKENS = 2 * LENGTH };

struct client {
    struct job *job;
    uint32_t ids[MAX_SEQUENCES][LENGTH];
    float out[MAX_SEQUENCES][HIDDEN];
    struct attribution attribution;
    int ends;
};

struct worker {
    struct running_batch running;
    struct batch batch;
};

static struct queue queue;
static struct background background;
static struct worker workers[2];
static struct client clients[8];
static size_t client_count;
static const struct error cancelled = {.kind = ERROR_CANCELLED, .message = "cancelled"};
static const struct error broken = {.kind = ERROR_SYSTEM, .message = "broken"};

static void queue_setup(void)
{
    struct engine_settings settings = {.cache_mb = 1, .queue_tokens = QUEUE_TOKENS};

    assert_ok(queue_init(&queue, &settings, BATCH_TOKENS, &err));
    background_init(&background, 2);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        assert_ok(batch_init(&workers[i].batch, BATCH_TOKENS, 4, &err));
}

/* Every test leaves the queue empty, and no token may stay counted. */
static void queue_teardown(void)
{
    ck_assert(batcher_is_empty(&queue.batcher) && list_is_empty(&queue.running_batches));
    ck_assert_uint_eq(queue.stats.queued_tokens, 0);
    ck_assert_uint_eq(queue.charged_tokens, 0);
    ck_assert_ptr_null(queue.oversized);
    for (size_t i = 0; i < queue.in_flight.bucket_count; i++)
        ck_assert_ptr_null(queue.in_flight.buckets[i]);
    for (size_t i = 0; i < client_count; i++)
        job_free(clients[i].job);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        batch_release(&workers[i].batch);
    queue_release(&queue);
}

static void count_end(void *client)
{
    ((struct client *)client)->ends++;
}

static struct client *new_client(const struct encoder *encoder)
{
    struct client *client = &clients[client_count++];

    assert_ok(client->job = job_new(encoder, &err));
    client->job->ended = count_end;
    client->job->data = client;
    return client;
}

static struct client *embedding(const struct encoder *encoder, const char *letters)
{
    static const struct span whole = {0, LENGTH};
    struct client *client = new_client(encoder);

    for (size_t i = 0; letters[i]; i++) {
        struct pooling pooling = {client->out[i], {client->ids[i], LENGTH}, &whole, 1};

        client->ids[i][0] = (uint32_t)letters[i];
        assert_ok(job_add_pooling(client->job, &pooling, &err));
    }
    return client;
}

static struct client *submit(const char *letters)
{
    struct client *client = embedding(&encoders[0], letters);

    assert_ok(queue_admit(&queue, client->job, &err));
    return client;
}

/* Returns the batch's letters. Its results are {letter, -letter}, but a NaN for a '!'. */
static const char *start_batch(struct worker *worker)
{
    static char letters[BATCH_TOKENS / LENGTH + 1];
    const struct batch *batch = &worker->batch;

    queue_start_batch(&queue, &worker->running, &worker->batch);
    for (size_t i = 0; i < batch->count; i++) {
        letters[i] = (char)batch->ids[batch->sequences[i].start];
        batch->poolings[i].out[0] = letters[i];
        batch->poolings[i].out[1] = letters[i] == '!' ? NAN : (float)-letters[i];
    }
    letters[batch->count] = '\0';
    return letters;
}

static const char *run_batch(void)
{
    const char *letters = start_batch(&workers[1]);

    queue_finish_batch(&queue, &workers[1].running, NULL);
    return letters;
}

static void run_all(void)
{
    while (!batcher_is_empty(&queue.batcher))
        run_batch();
}

static bool has_results(const struct client *client)
{
    for (size_t i = 0; i < client->job->entry_count; i++) {
        float letter = (float)client->ids[i][0];

        if (client->out[i][0] != letter || client->out[i][1] != -letter)
            return false;
    }
    return client->ends == 1 && job_succeeded(client->job, &err);
}

static bool has_failed_with(const struct client *client, const char *words)
{
    return client->ends == 1 && !job_succeeded(client->job, &err) && strstr(err.message, words);
}

START_TEST(a_job_ends_once_with_its_last_batch)
{
    struct client *client = submit("abc");

    ck_assert_uint_eq(queue.stats.queued_tokens, 30);
    ck_assert_str_eq(run_batch(), "ab");
    ck_assert_int_eq(client->ends, 0);
    ck_assert_uint_eq(queue.stats.queued_tokens, 10);
    ck_assert_str_eq(run_batch(), "c");
    queue_fail(&queue, client->job, &cancelled);
    ck_assert(has_results(client));
    ck_assert(has_results(submit("")));
    ck_assert_uint_eq(queue.stats.batch_room, 40);
    ck_assert_uint_eq(queue.stats.padding_rows, 2);
}
END_TEST

START_TEST(a_full_queue_refuses_until_a_batch_makes_room)
{
    struct client *late = embedding(&encoders[0], "k");

    submit("abcde");
    submit("fghij");
    assert_fails(queue_admit(&queue, late->job, &err), ERROR_BUSY, "100 tokens are waiting");
    start_batch(&workers[0]);
    assert_fails(queue_admit(&queue, late->job, &err), ERROR_BUSY, "this request has 10");
    ck_assert_int_eq(late->ends, 0);
    queue_finish_batch(&queue, &workers[0].running, NULL);
    assert_ok(queue_admit(&queue, late->job, &err));
    run_all();
    ck_assert(has_results(late));
}
END_TEST

START_TEST(one_large_job_is_admitted_beside_the_bound)
{
    struct client *second = embedding(&encoders[0], "ABCDEFGHIJK");
    struct client *first = submit(_i ? "abcdefghijk" : "abcdef");

    assert_fails(queue_admit(&queue, second->job, &err), ERROR_BUSY, "the queue is full");
    submit("01234");
    struct client *small = submit("56789");

    /* The next large one has to wait until the queue is half empty, and no longer. */
    queue_fail(&queue, first->job, &cancelled);
    assert_fails(queue_admit(&queue, second->job, &err), ERROR_BUSY, "the queue is full");
    queue_fail(&queue, small->job, &cancelled);
    assert_ok(queue_admit(&queue, second->job, &err));
    run_all();
    ck_assert(has_results(second));
}
END_TEST

START_TEST(cached_results_need_no_batch_and_belong_to_one_encoder)
{
    submit("ab");
    run_all();
    ck_assert(has_results(submit("ba")));

    struct client *partly = submit("acb");
    ck_assert_str_eq(run_batch(), "c");
    ck_assert(has_results(partly));

    assert_ok(queue_admit(&queue, embedding(&encoders[1], "a")->job, &err));
    ck_assert_uint_eq(queue.stats.cache_hits, 4);
    ck_assert_uint_eq(queue.stats.cache_misses, 4);
    ck_assert_str_eq(run_batch(), "a");
}
END_TEST

START_TEST(identical_sequences_in_flight_are_computed_once)
{
    struct client *first = submit("aab");
    struct client *while_waiting = submit("a");

    ck_assert_str_eq(start_batch(&workers[0]), "ab");
    struct client *while_running = submit("ba");
    ck_assert(batcher_is_empty(&queue.batcher));
    queue_finish_batch(&queue, &workers[0].running, NULL);
    ck_assert(has_results(first) && has_results(while_waiting) && has_results(while_running));
    ck_assert_uint_eq(queue.stats.shared, 4);
}
END_TEST

START_TEST(a_coalesced_request_does_not_wait_behind_a_large_one)
{
    submit("abcdz");
    struct client *small = submit("z");

    ck_assert_str_eq(start_batch(&workers[0]), "az");
    submit("z");
    ck_assert_str_eq(run_batch(), "bc");
    queue_finish_batch(&queue, &workers[0].running, NULL);
    ck_assert(has_results(small));
    ck_assert_str_eq(run_batch(), "d");
}
END_TEST

START_TEST(cancelling_a_waiting_job_leaves_its_sequence_to_the_coalesced)
{
    struct client *leaving = submit("ab");
    struct client *staying = submit("a");

    queue_fail(&queue, leaving->job, &cancelled);
    ck_assert(has_failed_with(leaving, "cancelled"));
    struct client *later = submit("a");
    ck_assert_str_eq(run_batch(), "a");
    ck_assert(has_results(staying) && has_results(later));
}
END_TEST

START_TEST(a_running_batch_goes_on_for_a_coalesced_request)
{
    struct client *leaving = submit("abc");

    ck_assert_str_eq(start_batch(&workers[0]), "ab");
    struct client *staying = submit("b");
    queue_fail(&queue, leaving->job, &cancelled);
    ck_assert(!workers[0].running.cancelled);
    /* The worker is still writing to its memory. */
    ck_assert_int_eq(leaving->ends, 0);
    queue_finish_batch(&queue, &workers[0].running, NULL);
    ck_assert(has_failed_with(leaving, "cancelled") && has_results(staying));
}
END_TEST

START_TEST(a_batch_that_nobody_wants_is_cancelled_and_not_joined)
{
    struct client *first = submit("a");
    struct client *second = submit("b");

    ck_assert_str_eq(start_batch(&workers[0]), "ab");
    queue_fail(&queue, first->job, &cancelled);
    ck_assert(!workers[0].running.cancelled);
    queue_fail(&queue, second->job, &cancelled);
    ck_assert(workers[0].running.cancelled);

    struct client *later = submit("a");
    queue_finish_batch(&queue, &workers[0].running, &broken);
    ck_assert(has_failed_with(first, "cancelled") && has_failed_with(second, "cancelled"));
    ck_assert_str_eq(run_batch(), "a");
    ck_assert(has_results(later));
}
END_TEST

START_TEST(a_failed_batch_fails_all_who_wait_for_it_and_caches_nothing)
{
    struct client *first = submit("abc");

    start_batch(&workers[0]);
    struct client *coalesced = submit("bd");
    struct client *other = submit("c");
    queue_finish_batch(&queue, &workers[0].running, &broken);
    ck_assert(has_failed_with(first, "broken") && has_failed_with(coalesced, "broken"));

    struct client *again = submit("a");
    ck_assert_str_eq(run_batch(), "ca");
    ck_assert(has_results(other) && has_results(again));
}
END_TEST

START_TEST(a_nan_fails_only_the_requests_for_its_sequence)
{
    struct client *bad = submit("!");
    struct client *good = submit("a");
    struct client *coalesced = submit("!");

    ck_assert_str_eq(run_batch(), "!a");
    ck_assert(has_failed_with(bad, "NaN") && has_failed_with(coalesced, "NaN"));
    ck_assert(has_results(good));
    submit("!");
    ck_assert_str_eq(run_batch(), "!");
}
END_TEST

static struct client *attribution(size_t programs)
{
    struct client *client = new_client(&encoders[0]);
    struct integrated_gradients_args args = {&encoders[0], .input = {client->ids[0], LENGTH}};

    for (size_t i = 0; i < programs; i++)
        assert_ok(job_add_integrated_gradients(client->job, &args, &client->attribution, &err));
    return client;
}

static struct client *submit_attribution(size_t programs)
{
    struct client *client = attribution(programs);

    assert_ok(background_admit(&background, client->job, &err));
    return client;
}

static const struct integrated_gradients *run_slice(enum progress progress, double seconds)
{
    const struct integrated_gradients *ig = background_start_slice(&background);

    background_finish_slice(&background, progress, &broken, seconds);
    return ig;
}

START_TEST(slices_yield_to_batches_and_run_one_at_a_time)
{
    ck_assert(!background_is_due(&background, false));
    /* Batches that delayed no attribution earn nothing. */
    background_earn(&background, 100);
    submit_attribution(1);
    submit_attribution(1);
    ck_assert(!background_is_due(&background, true));
    ck_assert(background_is_due(&background, false));
    background_start_slice(&background);
    ck_assert(!background_is_due(&background, false));
}
END_TEST

START_TEST(slices_get_a_fifth_of_the_time_under_load)
{
    static const struct {
        double batch, slice;
    } lengths[] = {{0.01, 0.01}, {0.001, 0.2}, {1, 0.002}};
    double in_batches = 0, in_slices = 0;

    submit_attribution(1);
    while (in_batches + in_slices < 100) {
        if (background_is_due(&background, true)) {
            run_slice(PROGRESS_IN_PASS, lengths[_i].slice);
            in_slices += lengths[_i].slice;
        } else {
            background_earn(&background, lengths[_i].batch);
            in_batches += lengths[_i].batch;
        }
    }
    ck_assert_double_eq_tol(in_slices, 20, 0.5);
}
END_TEST

START_TEST(a_long_batch_earns_at_most_half_a_second)
{
    submit_attribution(1);
    background_earn(&background, 1000);
    run_slice(PROGRESS_IN_PASS, 0.25);
    ck_assert(background_is_due(&background, true));
    run_slice(PROGRESS_IN_PASS, 0.25);
    ck_assert(!background_is_due(&background, true));
}
END_TEST

START_TEST(attributions_are_bounded_and_alternate_between_passes)
{
    struct client *first = submit_attribution(2);
    struct client *second = submit_attribution(1);
    struct client *third = attribution(1);

    assert_fails(background_admit(&background, third->job, &err), ERROR_BUSY, "2 attributions");
    ck_assert_ptr_eq(run_slice(PROGRESS_IN_PASS, 0), first->job->igs[0]);
    ck_assert_ptr_eq(run_slice(PROGRESS_BETWEEN_PASSES, 0), first->job->igs[0]);
    ck_assert_ptr_eq(run_slice(PROGRESS_BETWEEN_PASSES, 0), second->job->igs[0]);
    ck_assert_ptr_eq(run_slice(PROGRESS_DONE, 0), first->job->igs[0]);
    ck_assert_ptr_eq(run_slice(PROGRESS_FAILED, 0), second->job->igs[0]);
    ck_assert(has_failed_with(second, "broken"));
    assert_ok(background_admit(&background, third->job, &err));
    ck_assert_int_eq(first->ends, 0);
    ck_assert_ptr_eq(run_slice(PROGRESS_DONE, 0), first->job->igs[1]);
    background_fail(&background, first->job, &cancelled);
    ck_assert(has_results(first));
}
END_TEST

START_TEST(a_cancelled_attribution_ends_after_its_running_slice)
{
    struct client *running = submit_attribution(1);
    struct client *waiting = submit_attribution(1);

    background_start_slice(&background);
    background_fail(&background, running->job, &cancelled);
    background_fail(&background, waiting->job, &cancelled);
    ck_assert_int_eq(running->ends, 0);
    ck_assert(has_failed_with(waiting, "cancelled"));
    background_finish_slice(&background, PROGRESS_IN_PASS, &broken, 0);
    ck_assert(has_failed_with(running, "cancelled"));
    ck_assert(!background_is_due(&background, false));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("engine");
    TCase *tcase = test_case(suite, "batcher and cache");

    tcase_add_checked_fixture(tcase, batcher_setup, NULL);
    tcase_add_test(tcase, a_batch_takes_similar_lengths_of_one_encoder_up_to_the_budget);
    tcase_add_test(tcase, a_small_request_waits_one_batch_for_a_large_one);
    tcase_add_loop_test(tcase, every_item_comes_out_once_and_no_request_starves, 0, 10);
    tcase_add_test(tcase, a_cache_whose_entries_are_all_in_use_keeps_its_bound);
    tcase_add_test(tcase, the_cache_drops_what_was_used_longest_ago);

    tcase = test_case(suite, "queue");
    tcase_add_checked_fixture(tcase, queue_setup, queue_teardown);
    tcase_add_test(tcase, a_job_ends_once_with_its_last_batch);
    tcase_add_test(tcase, a_full_queue_refuses_until_a_batch_makes_room);
    tcase_add_loop_test(tcase, one_large_job_is_admitted_beside_the_bound, 0, 2);
    tcase_add_test(tcase, cached_results_need_no_batch_and_belong_to_one_encoder);
    tcase_add_test(tcase, identical_sequences_in_flight_are_computed_once);
    tcase_add_test(tcase, a_coalesced_request_does_not_wait_behind_a_large_one);
    tcase_add_test(tcase, cancelling_a_waiting_job_leaves_its_sequence_to_the_coalesced);
    tcase_add_test(tcase, a_running_batch_goes_on_for_a_coalesced_request);
    tcase_add_test(tcase, a_batch_that_nobody_wants_is_cancelled_and_not_joined);
    tcase_add_test(tcase, a_failed_batch_fails_all_who_wait_for_it_and_caches_nothing);
    tcase_add_test(tcase, a_nan_fails_only_the_requests_for_its_sequence);

    tcase = test_case(suite, "background");
    tcase_add_checked_fixture(tcase, queue_setup, queue_teardown);
    tcase_add_test(tcase, slices_yield_to_batches_and_run_one_at_a_time);
    tcase_add_loop_test(tcase, slices_get_a_fifth_of_the_time_under_load, 0, 3);
    tcase_add_test(tcase, a_long_batch_earns_at_most_half_a_second);
    tcase_add_test(tcase, attributions_are_bounded_and_alternate_between_passes);
    tcase_add_test(tcase, a_cancelled_attribution_ends_after_its_running_slice);
    return suite;
}
