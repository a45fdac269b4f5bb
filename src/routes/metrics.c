/* GET /metrics. Labels come only from our own tables, so no client can add a series or a line. */
#include "route.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/metric.h"

#include <inttypes.h>

enum { FIRST_STATUS = 200, STATUSES = 400 };

static const double bucket_seconds[] = {0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120};

struct route_counts {
    uint64_t by_status[STATUSES];
    uint64_t within[COUNT_OF(bucket_seconds)];
    uint64_t total;
    double seconds;
};

struct metrics {
    const struct http_route *routes;
    size_t route_count;
    struct route_counts counts[]; /* for each route, then for requests that matched none */
};

struct metrics *metrics_new(const struct http_route *routes, size_t route_count, struct error *err)
{
    struct metrics *metrics =
        memory_new(1, sizeof *metrics + (route_count + 1) * sizeof(struct route_counts), err);

    if (metrics) {
        metrics->routes = routes;
        metrics->route_count = route_count;
    }
    return metrics;
}

void metrics_count_request(const struct http_outcome *outcome, void *router)
{
    struct metrics *metrics = ((struct router *)router)->metrics;
    size_t route =
        outcome->route ? (size_t)(outcome->route - metrics->routes) : metrics->route_count;
    struct route_counts *counts = &metrics->counts[route];

    counts->by_status[min_size(outcome->status - FIRST_STATUS, STATUSES - 1)]++;
    for (size_t i = 0; i < COUNT_OF(bucket_seconds); i++)
        counts->within[i] += outcome->seconds <= bucket_seconds[i];
    counts->total++;
    counts->seconds += outcome->seconds;
}

/* Leaves the braces open for more labels. */
static void open_series(struct buffer *out, const struct metrics *metrics, const char *name,
                        size_t route)
{
    bool known = route < metrics->route_count;

    buffer_printf(out, "syzencoder_%s{method=\"%s\",route=\"%s\"", name,
                  known ? metrics->routes[route].method : "other",
                  known ? metrics->routes[route].path : "other");
}

static void write_statuses(struct buffer *out, const struct metrics *metrics, size_t route)
{
    for (size_t i = 0; i < STATUSES; i++) {
        uint64_t count = metrics->counts[route].by_status[i];

        if (count > 0) {
            open_series(out, metrics, "requests_total", route);
            buffer_printf(out, ",status=\"%zu\"} %" PRIu64 "\n", FIRST_STATUS + i, count);
        }
    }
}

static void write_durations(struct buffer *out, const struct metrics *metrics, size_t route)
{
    const struct route_counts *counts = &metrics->counts[route];

    if (counts->total == 0)
        return;
    for (size_t i = 0; i < COUNT_OF(bucket_seconds); i++) {
        open_series(out, metrics, "request_duration_seconds_bucket", route);
        buffer_printf(out, ",le=\"%g\"} %" PRIu64 "\n", bucket_seconds[i], counts->within[i]);
    }
    open_series(out, metrics, "request_duration_seconds_bucket", route);
    buffer_printf(out, ",le=\"+Inf\"} %" PRIu64 "\n", counts->total);
    open_series(out, metrics, "request_duration_seconds_sum", route);
    buffer_printf(out, "} %.6f\n", counts->seconds);
    open_series(out, metrics, "request_duration_seconds_count", route);
    buffer_printf(out, "} %" PRIu64 "\n", counts->total);
}

static void write_engine(struct buffer *out, const struct engine *engine)
{
    static const struct engine_stats none;
    const struct engine_stats *stats = engine ? engine_stats(engine) : &none;

    metric_gauge(out, "queue_tokens", stats->queued_tokens,
                 "Tokens accepted and not yet computed.");
    metric_gauge(out, "queue_attributions", engine ? engine_queued_attributions(engine) : 0,
                 "Attributions under way.");
    metric_gauge(out, "busy_workers", stats->busy_workers, "Workers that are computing.");
    metric_counter(out, "batches_total", stats->batches, "Batches run.");
    metric_counter(out, "batch_sequences_total", stats->batch_sequences,
                   "Sequences in those batches.");
    metric_counter(out, "batch_tokens_total", stats->batch_tokens, "Tokens in those batches.");
    metric_counter(out, "batch_capacity_tokens_total", stats->batch_room,
                   "Tokens that those batches could have held.");
    metric_counter(out, "padding_rows_total", stats->padding_rows,
                   "Rows computed that held no token.");
    metric_counter(out, "attribution_slices_total", stats->attribution_slices,
                   "Layers run for integrated gradients.");
    metric_counter(out, "cache_hits_total", stats->cache_hits,
                   "Sequences answered from the cache.");
    metric_counter(out, "cache_misses_total", stats->cache_misses,
                   "Sequences not found in the cache.");
    metric_counter(out, "shared_sequences_total", stats->shared,
                   "Sequences answered by an identical one in flight.");
    metric_gauge(out, "cache_bytes", stats->cache_bytes, "Memory that cached results take.");
}

static void write_metrics(struct buffer *out, const struct router *router)
{
    const struct metrics *metrics = router->metrics;
    const struct service *service = router->service;
    struct http_load load = http_server_load(router->server);

    metric_declare(out, "requests_total", "counter",
                   "Requests ended; 499 means that the client left.");
    for (size_t route = 0; route <= metrics->route_count; route++)
        write_statuses(out, metrics, route);
    metric_declare(out, "request_duration_seconds", "histogram", "Time to answer a request.");
    for (size_t route = 0; route <= metrics->route_count; route++)
        write_durations(out, metrics, route);

    metric_counter(out, "programs_total", router->programs, "Programs answered.");
    metric_counter(out, "tokens_total", router->tokens, "Tokens read from those programs.");
    metric_counter(out, "truncated_programs_total", router->truncated_programs,
                   "Programs that were not read to their end.");
    metric_gauge(out, "connections", load.connections, "Open connections.");
    metric_gauge(out, "buffered_bytes", load.buffered_bytes, "Bodies and replies held in memory.");
    metric_gauge(out, "model_loaded", service != NULL, "Whether the model has loaded.");
    metric_counter(out, "log_lines_dropped_total", log_dropped_lines(),
                   "Lines of the log that its reader did not take in time.");
    write_engine(out, service ? service->engine : NULL);
}

void router_add_metrics(struct router *router, router_metrics_writer *write, void *data)
{
    router->write_more_metrics = write;
    router->more_metrics = data;
}

static void metrics_serve(struct router *router, struct http_request *request)
{
    struct buffer body = {0};

    write_metrics(&body, router);
    metrics_write_classifiers(&body, router);
    metrics_write_campaigns(&body, router);
    if (router->write_more_metrics)
        router->write_more_metrics(&body, router->more_metrics);
    http_reply(request, "text/plain; version=0.0.4; charset=utf-8", &body);
}

const struct route metrics_route = {.serve = metrics_serve, .while_loading = true};
