/* GET /v1/info */
#include "route.h"

#include <string.h>

/* Two of json_pack()'s arguments, for the format "s:I". */
#define COUNT(key, value) (key), (json_int_t)(value)

static json_t *describe_limits(const struct service_limits *limits,
                               const struct engine_settings *engine)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I}", COUNT("max_programs", limits->programs),
                     COUNT("max_reply_bytes", limits->reply_bytes),
                     COUNT("max_windows", limits->windows), COUNT("max_steps", limits->steps),
                     COUNT("max_attribution_work", limits->attribution_work),
                     COUNT("queue_tokens", engine->queue_tokens));
}

static void info_serve(struct router *router, struct http_request *request)
{
    struct service *service = router->service;
    const struct model *model = service->model;
    const struct model_config *config = &model->config;
    const struct engine_settings *engine = engine_choices(service->engine);
    const struct device_settings *device = &service->device->settings;

    /* clang-format off */
    route_reply_json(request, json_pack("{ss so ss ss sI sI sI sI sI ss ss ss ss sI sI sI so}",
        "version", PACKAGE_VERSION,
        "model", json_lossy_string(model->name, strlen(model->name)),
        "architecture", architecture_names[config->architecture],
        "form", form_names[config->form],
        COUNT("dimensions", config->hidden),
        COUNT("layers", config->layers),
        COUNT("heads", config->heads),
        COUNT("vocab_size", config->vocabulary),
        COUNT("max_tokens", config->max_tokens),
        "precision", precision_names[device->precision],
        "kernels", kernel_set_names[device->cpu.kernels],
        "products", matmul_source_names[device->cpu.products],
        "instructions", device_instructions(service->device),
        COUNT("threads", device->cpu.threads),
        COUNT("workers", device->workers),
        COUNT("cache_mb", engine->cache_mb),
        "limits", describe_limits(&service->limits, engine)));
    /* clang-format on */
}

const struct route info_route = {.serve = info_serve};
