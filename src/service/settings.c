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
     "Compute in this number format. bf16 needs AMX or AVX512-BF16.", .choices = precision_names},
    SERVICE_THREADS_OPTION(FIELD(device.cpu.threads)),
    {"workers", OPTION_COUNT, FIELD(device.workers), "N", "0",
     "Compute this many batches at once, or with 0 one for each thread.", .maximum = 1024},
    {"batch-tokens", OPTION_COUNT, FIELD(device.batch_tokens), "N", "512",
     "Put up to this many tokens in a batch.", .minimum = 1, .maximum = 65536},
    {"cache-mb", OPTION_COUNT, FIELD(engine.cache_mb), "N", "64",
     "Cache this many MiB of results, and a quarter as much of tokens.", .maximum = 1 << 20},
    SERVICE_KERNELS_OPTION(FIELD(device.cpu.kernels)),
    SERVICE_PRODUCTS_OPTION(FIELD(device.cpu.products)),
    {0},
};

const struct option_spec service_admission_options[] = {
    {"queue-tokens", OPTION_COUNT, FIELD(engine.queue_tokens), "N", "32768",
     "Let this many tokens wait, besides one larger request.", .minimum = 1},
    {"queue-attributions", OPTION_COUNT, FIELD(engine.queue_attributions), "N", "16",
     "Limit the requests for integrated gradients that are under way.", .minimum = 1},
    {"max-programs", OPTION_COUNT, FIELD(limits.programs), "N", "2048",
     "Limit the programs in a request.", .minimum = 1},
    {"max-json-depth", OPTION_COUNT, FIELD(limits.json_depth), "N", "8",
     "Limit the nesting of a request's JSON.", .minimum = 3, .maximum = 1024},
    {"max-json-values", OPTION_COUNT, FIELD(limits.json_values), "N", "500000",
     "Limit the values in a request's JSON.", .minimum = 1},
    {0},
};

const struct option_spec service_limit_options[] = {
    {"max-reply-bytes", OPTION_COUNT, FIELD(limits.reply_bytes), "N", "268435456",
     "Limit the estimated size of a reply.", .minimum = 1},
    {"max-windows", OPTION_COUNT, FIELD(limits.windows), "N", "16",
     "Read up to this many windows of a long program.", .minimum = 1, .maximum = 65536},
    {"max-steps", OPTION_COUNT, FIELD(limits.steps), "N", "800",
     "Limit the steps of integrated gradients for one program.", .minimum = 1, .maximum = 65536},
    {"max-attribution-work", OPTION_COUNT, FIELD(limits.attribution_work), "N", "4000000",
     "Limit a request's tokens times its steps or, for occlusion, its calls.", .minimum = 1},
    {0},
};
