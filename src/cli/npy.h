/* NumPy's .npy format, for a matrix of float32 that grows by rows. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

/* The same for every shape, so that the header can be rewritten in place. */
#define NPY_HEADER_SIZE 128

bool npy_is_path(const char *path);

/* Does not move the file's offset. `path` is for messages. */
bool npy_write_header(int fd, const char *path, size_t rows, size_t width, struct error *err);
