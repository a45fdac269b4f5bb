/* What a task's classifier says that the fuzzer should do more of. */
#pragma once

#include "tasks.h"

#include "syzencoder/online/online.h"
#include "syzencoder/online/pacer.h"

/* The body of POST /guidance, or nothing if there is nothing to say. The kind must be reach. */
bool guidance_write(struct buffer *out, int64_t version, const struct task_record *task,
                    struct classifier *classifier, struct online *online, struct pacer *pacer,
                    struct error *err);
