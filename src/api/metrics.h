/* What GET /metrics tells Prometheus. Only the loop's thread touches it. */
#pragma once

#include "syzencoder/api/service.h"
#include "syzencoder/http/server.h"

struct metrics;

struct program_counts {
    size_t programs;
    size_t tokens;
    size_t truncated;
};

struct metrics *metrics_new(const struct http_route *routes, size_t route_count, struct error *err);
void metrics_free(struct metrics *metrics);

void metrics_count_request(struct metrics *metrics, const struct http_outcome *outcome);
void metrics_count_programs(struct metrics *metrics, struct program_counts counts);

/* `service` is NULL while it loads. */
void metrics_write(const struct metrics *metrics, struct buffer *out, struct service *service,
                   struct http_load load);
