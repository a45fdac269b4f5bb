/* How long work reports its progress, and is told to stop. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

/* Called after each pass with how much of the work is done. If it fails, so does the work. */
struct pass_callback {
    bool (*call)(void *context, size_t done, size_t total, struct error *err); /* or NULL */
    void *context;
};

static inline bool pass_report(struct pass_callback callback, size_t done, size_t total,
                               struct error *err)
{
    return !callback.call || callback.call(callback.context, done, total, err);
}
