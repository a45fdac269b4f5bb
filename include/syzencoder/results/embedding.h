/* The vector on a line that embed wrote. */
#pragma once

#include "syzencoder/base/json.h"

/* Fills an empty buffer with a record's "embedding", in either encoding, as finite floats. */
bool embedding_read(struct buffer *floats, const json_t *record, struct error *err);
