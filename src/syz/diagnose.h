/* Says what was given in place of a program. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

/* Fails if the bytes start as a known format that is not a program's text. */
bool diagnose_format(const char *bytes, size_t size, struct error *err);
