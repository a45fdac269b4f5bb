/* Reads back the vectors that `syzencoder embed` saved. */
#pragma once

#include "syzencoder/base/json.h"

/* Whether `path` is a .npy file, or has a journal beside it. */
bool saved_is_output(const char *path);

/* Whether it is the journal or the ids that go with an output. */
bool saved_is_companion(const char *path);

/* Fails unless the journal beside `path` agrees with `settings`. */
bool saved_check(const char *path, json_t *settings, struct error *err);

typedef void saved_visitor(void *data, json_t *id, const float *vector);

/* Visits each row of a .npy file that its journal vouches for. */
bool saved_visit_rows(const char *path, size_t width, saved_visitor *visit, void *data,
                      struct error *err);

/* Returns whether the record's "embedding", in either encoding, is `width` finite numbers. */
bool saved_read_record(float *vector, size_t width, const json_t *record);
