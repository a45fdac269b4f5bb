/* An attribution for people: the program coloured by score, then its calls by rank. */
#pragma once

#include "syzencoder/api/query.h"

/* `head` is NULL without a classifier. */
void heat_map_write(struct buffer *out, const struct input *input,
                    const struct attribution *attribution, const struct head *head, bool coloured);
