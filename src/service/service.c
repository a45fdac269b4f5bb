#include "syzencoder/service/service.h"

#include "syzencoder/hub/locate.h"

#include <stdlib.h>

struct service *service_open(const struct service_settings *settings, const atomic_bool *stop,
                             struct error *err)
{
    const char *name = settings->model ? settings->model : "";
    char *folder = model_locate(name, settings->revision, stop, err);
    struct service *service = folder ? memory_new(1, sizeof *service, err) : NULL;

    if (service) {
        service->limits = settings->limits;
        service->folder = folder;
        service->model = model_open(folder, name, err);
    } else {
        free(folder);
    }
    if (service && !service->model) {
        service_free(service);
        return NULL;
    }
    return service;
}

bool service_start(struct service *service, const struct service_settings *settings,
                   struct error *err)
{
    service->device = device_open(&settings->device, &service->model->config, err);
    if (service->device)
        service->engine = engine_new(service->device, service->model, &settings->engine, err);
    if (!service->engine)
        return false;
    service->classifiers =
        classifiers_new(service->engine, service->model, settings->classifier_dir, err);
    return service->classifiers && classifiers_scan(service->classifiers, err);
}

void service_free(struct service *service)
{
    if (!service)
        return;
    classifiers_free(service->classifiers);
    engine_free(service->engine);
    device_close(service->device);
    model_free(service->model);
    free(service->folder);
    free(service);
}
