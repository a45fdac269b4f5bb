#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/hub/locate.h"
#include "syzencoder/input/call_cache.h"
#include "syzencoder/reach/scorer_cache.h"

#include <stdlib.h>

enum { CALL_CACHE_DIVISOR = 4 }; /* a call's tokens take about a quarter of its vector's room */

struct service *service_open(const struct service_settings *settings, const atomic_bool *stop,
                             struct error *err)
{
    const char *name = settings->model ? settings->model : "";
    char *folder = model_locate(name, settings->revision, stop, err);
    struct service *service = folder ? memory_new(1, sizeof *service, err) : NULL;

    if (service) {
        pthread_mutex_init(&service->coverage.lock, NULL);
        service->limits = settings->limits;
        service->model = model_open(folder, name, err);
    }
    free(folder);
    if (service && !service->model) {
        service_free(service);
        return NULL;
    }
    return service;
}

bool service_check(const struct service_settings *settings, struct error *err)
{
    static const atomic_bool no_download = true;
    /* The device's settings do not depend on the model, so any will do to try them. */
    static const struct model_config smallest = {
        .hidden = 1, .intermediate = 1, .heads = 1, .max_tokens = 1};
    struct service *service = service_open(settings, &no_download, err);

    if (!service && err->kind != ERROR_CANCELLED)
        return false;
    if (!service)
        log_warning("the model %s is not checked: it is no folder, and is still to be downloaded",
                    settings->model);

    struct device *device =
        device_open(&settings->device, service ? &service->model->config : &smallest, err);
    bool ok = device != NULL;

    device_close(device);
    service_free(service);
    return ok;
}

bool service_start(struct service *service, const struct service_settings *settings,
                   struct error *err)
{
    service->device = device_open(&settings->device, &service->model->config, err);
    if (service->device)
        service->engine = engine_new(service->device, service->model, &settings->engine, err);
    if (!service->engine)
        return false;
    service->call_cache = call_cache_new(settings->engine.cache_mb * MIB / CALL_CACHE_DIVISOR, err);
    service->scorers = scorer_cache_new(err);
    if (!service->call_cache || !service->scorers)
        return false;
    service->classifiers =
        classifiers_new(service->engine, service->model, settings->classifier_dir, err);
    return service->classifiers && classifiers_scan(service->classifiers, err);
}

void service_free(struct service *service)
{
    if (!service)
        return;
    coverage_unload(&service->coverage);
    call_cache_free(service->call_cache);
    scorer_cache_free(service->scorers);
    classifiers_free(service->classifiers);
    engine_free(service->engine);
    device_close(service->device);
    model_free(service->model);
    free(service);
}
