/* POST /v1/embed */
#include "route.h"

const struct route embed_route = {
    .kind = QUERY_EMBED,
    .fields =
        TAKES_PROGRAMS | TAKES(OVERFLOW) | TAKES(POOLING) | TAKES(NORMALIZE) | TAKES(ENCODING),
};
