/* Prometheus's text format. Every name gets the prefix "syzencoder_". */
#pragma once

#include "syzencoder/base/buffer.h"

#include <stdint.h>

/* For a metric whose series the caller writes. */
void metric_declare(struct buffer *out, const char *name, const char *type, const char *help);

void metric_counter(struct buffer *out, const char *name, uint64_t value, const char *help);
void metric_gauge(struct buffer *out, const char *name, size_t value, const char *help);
