/* Descriptions that are quick enough to make on the loop's thread. NULL means out of memory. */
#pragma once

#include "syzencoder/api/service.h"
#include "syzencoder/base/json.h"

json_t *describe_service(struct service *service);
json_t *describe_models(struct service *service);
json_t *describe_classifiers(struct service *service);
