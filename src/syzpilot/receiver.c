/* StreamTrainingData: a batch is answered once it is on the disk. */
#include "internal.h"
#include "messages.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/log.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct delivery {
    struct update update;
    struct grpc_call *call;
    struct task *task; /* which outlives its port's calls */
    struct training_batch batch;
    bool decoded;
    enum batch_result result;
};

static struct delivery *delivery_of(struct update *update)
{
    return CONTAINER_OF(update, struct delivery, update);
}

static bool begin_delivery(struct update *update, struct error *err)
{
    const struct task *task = delivery_of(update)->task;

    return !list_is_empty(&task->link) || error_set(err, ERROR_UNAVAILABLE, "the task has ended");
}

static bool check_width(const struct task_record *task, const struct training_batch *batch,
                        struct error *err)
{
    return task->waypoints == 0 || task->waypoints == batch->waypoints ||
           error_set(err, ERROR_INVALID, "the examples have %zu labels, and earlier ones had %zu",
                     batch->waypoints + 1, task->waypoints + 1);
}

/* The examples go first. After a crash between the two, they come again and count once. */
static bool store_batch(struct syzpilot *pilot, const struct task_record *task,
                        const struct training_batch *batch, struct error *err)
{
    const struct online_batch examples = {.examples = batch->examples,
                                          .count = batch->count,
                                          .waypoints = batch->learnt,
                                          .skip_bad = true};
    struct online_receipt receipt;

    if (!online_add(pilot->online, task->model, &examples, &receipt, err))
        return false;
    if (receipt.accepted < batch->count)
        log_info("task %s, batch %" PRId64 ": left out %zu texts that are no programs", task->id,
                 batch->id, batch->count - receipt.accepted);
    return tasks_add_batch(&pilot->db, task->run, batch->id, &batch->digest, batch->waypoints, err);
}

/* The fuzzer sets a rejected batch aside for good, so only a fault of the batch may cause that. */
static enum batch_result take_batch(struct delivery *delivery, struct error *err)
{
    struct syzpilot *pilot = delivery->update.pilot;
    const struct task_record *task = &delivery->task->record;
    struct training_batch *batch = &delivery->batch;
    bool resent;

    if (!training_batch_read(batch, grpc_call_message(delivery->call), err) ||
        !check_width(task, batch, err) ||
        !tasks_find_batch(&pilot->db, &resent, task->run, batch->id, &batch->digest, err))
        return err->kind == ERROR_INVALID ? BATCH_REJECTED : BATCH_RETRY;
    if (resent)
        return BATCH_RESENT;
    if (store_batch(pilot, task, batch, err))
        return BATCH_STORED;
    return err->kind == ERROR_TOO_LARGE && strcmp(err->param, "examples") == 0 ? BATCH_REJECTED
                                                                               : BATCH_RETRY;
}

static bool store_delivery(struct update *update, struct error *err)
{
    struct delivery *delivery = delivery_of(update);

    delivery->result = take_batch(delivery, err);
    delivery->decoded = delivery->batch.decoded != NULL;
    training_batch_release(&delivery->batch);
    return delivery->result == BATCH_STORED || delivery->result == BATCH_RESENT;
}

static void answer(struct delivery *delivery, const struct error *failure)
{
    static const char *const statuses[] = {[BATCH_STORED] = "success",
                                           [BATCH_RESENT] = "success",
                                           [BATCH_REJECTED] = "rejected",
                                           [BATCH_RETRY] = "retry"};
    struct syzpilot *pilot = delivery->update.pilot;
    struct task_record *task = &delivery->task->record;
    const struct training_batch *batch = &delivery->batch;
    enum batch_result result = delivery->result;
    struct buffer reply = {0};

    pilot->counts.batches[result]++;
    if (result == BATCH_STORED) {
        pilot->counts.examples += batch->count;
        pthread_mutex_lock(&pilot->lock);
        task->waypoints = batch->waypoints;
        pthread_mutex_unlock(&pilot->lock);
    } else if (failure) {
        log_warning("task %s, batch %" PRId64 ": %s: %s", task->id, batch->id, statuses[result],
                    failure->message);
    }
    training_batch_write_reply(&reply, batch, statuses[result], failure ? failure->message : "");
    grpc_reply(delivery->call, &reply);
}

static void finish_delivery(struct update *update, const struct error *failure)
{
    struct delivery *delivery = delivery_of(update);

    if (delivery->decoded)
        answer(delivery, failure);
    else
        grpc_fail(delivery->call, failure);
    free(delivery);
}

void receiver_serve(struct grpc_call *call, void *port)
{
    struct task *task = CONTAINER_OF(port, struct task, receiver);
    struct error err;
    struct delivery *delivery = memory_new(1, sizeof *delivery, &err);

    if (!delivery) {
        grpc_fail(call, &err);
        return;
    }
    task->heard = clock_seconds();
    delivery->update = (struct update){
        .begin = begin_delivery, .store = store_delivery, .finish = finish_delivery};
    delivery->call = call;
    delivery->task = task;
    update_queue(task->receiver.pilot, &delivery->update);
}
