/* What a SyzPilot fuzzer sends. The input is read as a registration, a batch and a prediction. */
#include "../../src/syzpilot/messages.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_registration(const struct buffer *message)
{
    struct task_record task = {0};
    struct error err;
    bool other_host;

    if (registration_read(&task, &other_host, message, &err) &&
        !(classifier_check_name(task.model, &err) && utf8_is_valid(task.id, strlen(task.id)) &&
          task.callback_port >= 1 && task.callback_port <= UINT16_MAX))
        abort();
}

static void read_batch(const struct buffer *message)
{
    struct training_batch batch = {0};
    struct buffer reply = {0};
    struct error err;
    bool ok = training_batch_read(&batch, message, &err);

    for (size_t i = 0; ok && i < batch.count; i++) {
        const struct online_example *example = &batch.examples[i];

        if (example->label > batch.learnt || batch.learnt > REACH_MOST_WAYPOINTS ||
            !utf8_is_valid(example->program.data, example->program.size))
            abort();
    }
    training_batch_write_reply(&reply, &batch, ok ? "success" : "rejected", ok ? "" : err.message);
    buffer_release(&reply);
    training_batch_release(&batch);
}

static void read_prediction(const struct buffer *message)
{
    struct prediction_request request = {0};
    struct error err;

    if (prediction_read(&request, message, &err) &&
        strlen(request.model) + request.program.size > message->size)
        abort();
    prediction_release(&request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer message = {0};

    buffer_append(&message, data, size);
    read_registration(&message);
    read_batch(&message);
    read_prediction(&message);
    buffer_release(&message);
    return 0;
}
