/* TEI's GET /info */
#include "route.h"

#include "syzencoder/base/environment.h"

#include <string.h>

/* PyTorch's name, in which "f" is spelt "float". */
static json_t *describe_precision(enum precision precision)
{
    const char *name = precision_names[precision], *f = strchr(name, 'f');

    return f ? json_sprintf("%.*sfloat%s", (int)(f - name), name, f + 1) : json_string(name);
}

static void info_serve(struct router *router, struct http_request *request)
{
    const struct service *service = router->service;
    const struct model *model = service->model;
    const struct device_settings *device = &service->device->settings;
    json_int_t pool_threads = strtoll(environment_get("UV_THREADPOOL_SIZE", "4"), NULL, 10);
    /* Clients cut a whole program to this, and a model of calls reads so much of each call. */
    size_t longest =
        model->default_tokens * (model->config.form == FORM_CALLS ? INPUT_MAX_CALLS : 1);

    /* clang-format off */
    route_reply_json(request, json_pack("{so sn so so s{s{ss}} sI sI sI sn sI sb sI ss sn sn}",
        "model_id", json_lossy_string(model->name, strlen(model->name)),
        "model_sha",
        "served_model_name", json_lossy_string(model->name, strlen(model->name)),
        "model_dtype", describe_precision(device->precision),
        "model_type", "embedding", "pooling", "mean",
        "max_concurrent_requests", (json_int_t)router->most_connections,
        "max_input_length", (json_int_t)longest,
        "max_batch_tokens", (json_int_t)device->batch_tokens,
        "max_batch_requests",
        "max_client_batch_size", (json_int_t)service->limits.programs,
        "auto_truncate", true,
        "tokenization_workers", pool_threads,
        "version", PACKAGE_VERSION,
        "sha",
        "docker_label"));
    /* clang-format on */
}

const struct route tei_info_route = {.serve = info_serve};
