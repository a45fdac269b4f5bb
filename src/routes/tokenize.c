/* POST /v1/tokenize */
#include "route.h"

const struct route tokenize_route = {
    .kind = QUERY_TOKENIZE,
    .fields = TAKES_PROGRAMS,
};
