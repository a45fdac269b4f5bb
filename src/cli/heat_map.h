/* An attribution for people: the program coloured by score, then its calls by rank. */
#pragma once

#include "syzencoder/service/query.h"

/* `classifier` may be NULL. */
void heat_map_write(struct buffer *out, const struct query_result *result,
                    const struct classifier *classifier, bool coloured);
