#pragma once

#include "syzencoder/base/error.h"

/* The one key in a file, without the blanks around it. Release it with free(). */
char *key_read(const char *path, struct error *err);
