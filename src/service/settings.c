#include "syzencoder/service/service.h"

#include "syzencoder/hub/hub.h"

#define FIELD(member) offsetof(struct service_settings, member)

const struct option_spec service_model_options[] = {
    {"model", OPTION_TEXT, FIELD(model), "MODEL", HUB_DEFAULT_MODEL, .help = SERVICE_MODEL_HELP},
    SERVICE_REVISION_OPTION,
    {0},
};

const struct option_spec service_compute_options[] = {
    {"precision", OPTION_CHOICE, FIELD(device.precision), "TYPE", "f32",
     "f32 gives PyTorch's answers; bf16 is faster and very close, with AMX or AVX512-BF16; int8 is "
     "fastest and smallest, and close.",
     .choices = precision_names},
    SERVICE_THREADS_OPTION(FIELD(device.cpu.threads)),
    {"workers", OPTION_COUNT, FIELD(device.workers), "N", "0",
     "Batches computed at once; 0 is one for each thread, which is also the most.",
     .maximum = 1024},
    {"batch-tokens", OPTION_COUNT, FIELD(device.batch_tokens), "N", "512",
     "Tokens in a batch; a longer program runs alone.", .minimum = 1, .maximum = 65536},
    {"cache-mb", OPTION_COUNT, FIELD(engine.cache_mb), "N", "64",
     "MiB of results to keep for programs that come again. A quarter as much again keeps the "
     "tokens of calls; 0 turns both off.",
     .maximum = 1 << 20},
    SERVICE_KERNELS_OPTION(FIELD(device.cpu.kernels)),
    SERVICE_PRODUCTS_OPTION(FIELD(device.cpu.products)),
    {0},
};

const struct option_spec service_admission_options[] = {
    {"queue-tokens", OPTION_COUNT, FIELD(engine.queue_tokens), "N", "32768",
     "Tokens that may wait to be computed. One larger request may wait beside them.", .minimum = 1},
    {"queue-attributions", OPTION_COUNT, FIELD(engine.queue_attributions), "N", "16",
     "Requests for integrated gradients that may be under way.", .minimum = 1},
    {"max-programs", OPTION_COUNT, FIELD(limits.programs), "N", "2048", "Programs in a request.",
     .minimum = 1},
    {"max-json-depth", OPTION_COUNT, FIELD(limits.json_depth), "N", "8",
     "How deeply a request's JSON may nest.", .minimum = 3, .maximum = 1024},
    {"max-json-values", OPTION_COUNT, FIELD(limits.json_values), "N", "500000",
     "Values in a request's JSON.", .minimum = 1},
    {0},
};

const struct option_spec service_limit_options[] = {
    {"max-reply-bytes", OPTION_COUNT, FIELD(limits.reply_bytes), "N", "268435456",
     "The size of a reply, as estimated before any work is done.", .minimum = 1},
    {"max-windows", OPTION_COUNT, FIELD(limits.windows), "N", "16",
     "Windows that a long program is split into; the rest is truncated.", .minimum = 1,
     .maximum = 65536},
    {"max-steps", OPTION_COUNT, FIELD(limits.steps), "N", "800",
     "Steps of integrated gradients for one program, however tight its tolerance.", .minimum = 1,
     .maximum = 65536},
    {"max-attribution-work", OPTION_COUNT, FIELD(limits.attribution_work), "N", "4000000",
     "Tokens times steps, or times calls for occlusion, in a request.", .minimum = 1},
    {0},
};
