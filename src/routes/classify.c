/* POST /v1/classify */
#include "route.h"

const struct route classify_route = {
    .kind = QUERY_CLASSIFY,
    .fields =
        TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(CLASSIFIER) | TAKES(CLASSIFIERS) | TAKES(COMPACT),
};
