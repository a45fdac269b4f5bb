#include "messages.h"

#include "proto/inference.pb-c.h"
#include "proto/training.pb-c.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/utf8.h"

#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The limits of SyzPilot's own Receiver. */
#define MOST_EXAMPLES      10000
#define MOST_PROGRAM_BYTES (4 * MIB)

/* What decoding may take beyond a message's own size. Two bytes can stand for a whole struct. */
#define DECODING_SLACK      (32 * MIB)
#define ALLOCATION_OVERHEAD 32

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."

typedef Org__Pytorch__Serve__Grpc__Inference__PredictionsRequest PredictionsRequest;
typedef Org__Pytorch__Serve__Grpc__Inference__PredictionResponse PredictionResponse;

static bool read_mode(json_t *fields, struct error *err)
{
    const char *mode = json_string_value(json_object_get(fields, "mode"));

    if (mode && strcmp(mode, "isolated") == 0)
        return error_set(err, ERROR_INVALID,
                         "syzencoder offers no SSH tunnel, so it cannot serve the network_mode "
                         "\"isolated\": run the manager outside bridged Docker (or with --network "
                         "host), and set network_mode to \"direct\" and callback_ip");
    return (mode && strcmp(mode, "direct") == 0) ||
           error_set(err, ERROR_INVALID, "mode must be \"direct\"");
}

static bool read_names(struct task_record *task, const char *uuid, const char *name,
                       struct error *err)
{
    int length = snprintf(task->id, sizeof task->id, "%s@%s@", uuid, name);

    if (!*uuid || !*name || length - (int)strlen("@@") >= TASK_NAMES_BYTES)
        return error_set(
            err, ERROR_INVALID,
            "uuid and task_name must not be empty, and must have under %d bytes together",
            TASK_NAMES_BYTES);
    snprintf(task->model, sizeof task->model, "syzpilot-%.64s-", name);
    for (char *at = task->model; *(at += strspn(at, NAME_CHARACTERS));)
        *at = '_';
    return true;
}

static bool is_enabled(json_t *fields, const char *key)
{
    return !json_is_false(json_object_get(fields, "enable_online_guidance")) &&
           !json_is_false(json_object_get(fields, key));
}

/* A refusal ends the manager, so what we can do without is not checked. */
static bool read_fields(struct task_record *task, bool *other_host, json_t *fields,
                        struct error *err)
{
    const char *uuid, *name, *host = json_string_value(json_object_get(fields, "host_ip"));
    json_int_t port;
    json_error_t problem;
    struct ip_address named;

    if (json_unpack_ex(fields, &problem, 0, "{s:s, s:s, s:I}", "uuid", &uuid, "task_name", &name,
                       "http_port", &port) != 0)
        return error_set(err, ERROR_INVALID,
                         "expected the strings uuid and task_name, and the integer http_port: %s",
                         problem.text);
    if (port < 1 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "http_port must be from 1 to %d", UINT16_MAX);
    task->callback_port = (unsigned)port;
    task->wants_weights = is_enabled(fields, "enable_attribution_guidance");
    task->wants_templates = is_enabled(fields, "enable_sequence_guidance");
    *other_host =
        host && !(ip_address_parse(&named, host, err) && ip_address_equal(&named, &task->host));
    return read_names(task, uuid, name, err);
}

bool registration_read(struct task_record *task, bool *other_host, const struct buffer *json,
                       struct error *err)
{
    static const struct json_limits limits = {.depth = 8, .values = 256};
    json_t *fields = json_parse(json->data, json->size, &limits, 0, err);
    bool ok = fields && read_mode(fields, err) && read_fields(task, other_host, fields, err);

    json_decref(fields);
    return ok;
}

struct allowance {
    size_t bytes;
    bool exceeded, out_of_memory;
};

static void *allocate(void *data, size_t size)
{
    struct allowance *allowance = data;

    allowance->exceeded |= size + ALLOCATION_OVERHEAD > allowance->bytes;
    if (allowance->exceeded)
        return NULL;
    allowance->bytes -= size + ALLOCATION_OVERHEAD;

    void *memory = malloc(size);
    allowance->out_of_memory |= !memory;
    return memory;
}

static void deallocate(void *allowance, void *memory)
{
    (void)allowance;
    free(memory);
}

static void *decode(const ProtobufCMessageDescriptor *type, const struct buffer *message,
                    struct error *err)
{
    struct allowance allowance = {.bytes = message->size + DECODING_SLACK};
    ProtobufCAllocator allocator = {allocate, deallocate, &allowance};
    void *decoded =
        protobuf_c_message_unpack(type, &allocator, message->size, (const uint8_t *)message->data);

    if (allowance.out_of_memory)
        error_no_memory(err);
    else if (allowance.exceeded)
        error_set(err, ERROR_TOO_LARGE, "the %s has too many fields", type->short_name);
    else if (!decoded)
        error_set(err, ERROR_INVALID, "the message is not a %s", type->short_name);
    return decoded;
}

static void encode(struct buffer *out, const ProtobufCMessage *message)
{
    char *room = buffer_extend(out, protobuf_c_message_get_packed_size(message));

    if (room)
        protobuf_c_message_pack(message, (uint8_t *)room);
}

static struct text text_of(ProtobufCBinaryData bytes)
{
    return (struct text){bytes.data ? (const char *)bytes.data : "", bytes.len};
}

static bool is_signature_of(const char *signature, struct text program)
{
    struct sha1_ctx context;
    uint8_t digest[SHA1_DIGEST_SIZE];
    char hexadecimal[BASE16_ENCODE_LENGTH(SHA1_DIGEST_SIZE) + 1] = "";

    sha1_init(&context);
    sha1_update(&context, program.size, (const uint8_t *)program.data);
    sha1_digest(&context, sizeof digest, digest);
    base16_encode_update(hexadecimal, sizeof digest, digest);
    return strcmp(signature, hexadecimal) == 0;
}

static bool read_example(struct online_example *example, const Proto__TrainingExample *sent,
                         size_t waypoints, struct error *err)
{
    size_t hot = 0;

    example->program = text_of(sent->prog_data);
    if (example->program.size > MOST_PROGRAM_BYTES)
        return error_set(err, ERROR_INVALID, "the program is larger than 4 MiB");
    if (!utf8_is_valid(example->program.data, example->program.size))
        return error_set(err, ERROR_INVALID, "the program is not UTF-8");
    if (!is_signature_of(sent->prog_sig, example->program))
        return error_set(err, ERROR_INVALID, "prog_sig is not the program's SHA-1");
    if (sent->n_target_labels != waypoints + 1)
        return error_set(err, ERROR_INVALID, "it has %zu labels, and the first has %zu",
                         sent->n_target_labels, waypoints + 1);
    for (size_t i = 0; i <= waypoints; i++) {
        if (sent->target_labels[i]) {
            example->label = i;
            hot++;
        }
    }
    if (waypoints_are_grouped(waypoints) && example->label > 0)
        example->label = example->label > waypoints / 2 ? 2 : 1;
    return hot == 1 || error_set(err, ERROR_INVALID, "its labels are not one-hot");
}

bool training_batch_read(struct training_batch *batch, const struct buffer *message,
                         struct error *err)
{
    const Proto__TrainingBatch *sent = batch->decoded =
        decode(&proto__training_batch__descriptor, message, err);

    if (!sent)
        return false;
    batch->id = sent->batch_id;
    if (batch->id < 1)
        return error_set(err, ERROR_INVALID, "batch_id must be at least 1");
    if (sent->n_examples < 1 || sent->n_examples > MOST_EXAMPLES)
        return error_set(err, ERROR_INVALID, "a batch needs 1 to %d examples", MOST_EXAMPLES);
    if (sent->examples[0]->n_target_labels < 2)
        return error_set(err, ERROR_INVALID, "an example needs at least 2 labels");

    batch->digest = digest_of(message->data, message->size);
    batch->waypoints = sent->examples[0]->n_target_labels - 1;
    batch->learnt = waypoints_are_grouped(batch->waypoints) ? 2 : batch->waypoints;
    batch->examples = memory_new(sent->n_examples, sizeof *batch->examples, err);
    if (!batch->examples)
        return false;
    for (size_t i = 0; i < sent->n_examples; i++) {
        if (!read_example(&batch->examples[i], sent->examples[i], batch->waypoints, err))
            return error_prefix(err, "example %zu", i);
    }
    batch->count = sent->n_examples;
    return true;
}

void training_batch_release(struct training_batch *batch)
{
    protobuf_c_message_free_unpacked(batch->decoded, NULL);
    free(batch->examples);
    batch->decoded = batch->examples = NULL;
}

void training_batch_write_reply(struct buffer *out, const struct training_batch *batch,
                                const char *status, const char *text)
{
    Proto__BatchResponse reply = PROTO__BATCH_RESPONSE__INIT;
    struct buffer message = {0};

    /* Go refuses a whole reply if a string in it is not UTF-8. */
    utf8_append_lossy(&message, text, strlen(text));
    reply.batch_id = batch->id;
    reply.status = (char *)status;
    reply.message = message.data;
    reply.processed_samples = strcmp(status, "success") == 0 ? (uint32_t)batch->count : 0;
    encode(out, &reply.base);
    buffer_release(&message);
}

bool prediction_read(struct prediction_request *request, const struct buffer *message,
                     struct error *err)
{
    const PredictionsRequest *sent = request->decoded = decode(
        &org__pytorch__serve__grpc__inference__predictions_request__descriptor, message, err);

    if (!sent)
        return false;
    request->model = sent->model_name;
    for (size_t i = 0; i < sent->n_input; i++)
        if (strcmp(sent->input[i]->key, "data") == 0)
            request->program = text_of(sent->input[i]->value);
    return request->program.data ||
           error_set(err, ERROR_INVALID, "the input needs the program under the key \"data\"");
}

void prediction_release(struct prediction_request *request)
{
    protobuf_c_message_free_unpacked(request->decoded, NULL);
    *request = (struct prediction_request){0};
}

void prediction_write_reply(struct buffer *out, const struct buffer *json)
{
    PredictionResponse reply = ORG__PYTORCH__SERVE__GRPC__INFERENCE__PREDICTION_RESPONSE__INIT;

    reply.prediction = (ProtobufCBinaryData){json->size, (uint8_t *)json->data};
    out->failed |= json->failed;
    encode(out, &reply.base);
}
