/* POST /v1/coverage */
#include "route.h"

const struct route coverage_route = {
    .kind = QUERY_COVERAGE,
    .fields = TAKES(PROGRAMS) | TAKES(MAX_TOKENS) | TAKES(OVERFLOW) | TAKES(TOP) | TAKES(FUNCTIONS),
};
