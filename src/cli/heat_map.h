/* An attribution for people: the program coloured by score, then its calls by rank. */
#pragma once

#include "syzencoder/service/query.h"

/* Of a finished query with one program. Scores that may be noise get no colour and no rank. */
void heat_map_write(struct buffer *out, const struct query *query, bool coloured);
