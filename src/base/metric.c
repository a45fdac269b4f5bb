#include "syzencoder/base/metric.h"

#include <inttypes.h>

void metric_declare(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP syzencoder_%s %s\n# TYPE syzencoder_%s %s\n", name, help, name,
                  type);
}

void metric_counter(struct buffer *out, const char *name, uint64_t value, const char *help)
{
    metric_declare(out, name, "counter", help);
    buffer_printf(out, "syzencoder_%s %" PRIu64 "\n", name, value);
}

void metric_gauge(struct buffer *out, const char *name, size_t value, const char *help)
{
    metric_declare(out, name, "gauge", help);
    buffer_printf(out, "syzencoder_%s %zu\n", name, value);
}
