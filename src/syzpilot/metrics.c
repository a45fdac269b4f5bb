/* Labels come only from our own tables, so no client can add a series or a line. */
#include "internal.h"

#include "syzencoder/base/log.h"
#include "syzencoder/base/metric.h"

#include <inttypes.h>

void syzpilot_count_call(const struct grpc_outcome *outcome, void *port)
{
    struct syzpilot *pilot = ((struct port *)port)->pilot;
    size_t method = outcome->method ? (size_t)(outcome->method - pilot->methods) : METHOD_COUNT;

    pilot->counts.calls[method][outcome->status]++;
    if (method == METHOD_PREDICTIONS && outcome->status == GRPC_OK)
        pilot->counts.prediction_seconds += outcome->seconds;
    /* The fuzzer cancels each stream once it has the reply. Anything else holds up its batches. */
    if (method == METHOD_TRAINING && outcome->status != GRPC_OK &&
        (outcome->status != GRPC_CANCELLED || outcome->unanswered))
        log_warning("task %s: a stream of batches failed: %s",
                    CONTAINER_OF(port, struct task, receiver)->record.id, outcome->message);
}

/* `results` names each of the counts, and ends with NULL. */
static void write_results(struct buffer *out, const char *name, const char *const *results,
                          const _Atomic uint64_t *counts, const char *help)
{
    metric_declare(out, name, "counter", help);
    for (size_t i = 0; results[i]; i++)
        buffer_printf(out, "syzencoder_%s{result=\"%s\"} %" PRIu64 "\n", name, results[i],
                      counts[i]);
}

static void write_calls(struct buffer *out, const struct syzpilot_counts *counts)
{
    static const char *const methods[METHOD_COUNT + 1] = {"Predictions", "StreamTrainingData",
                                                          "other"};

    metric_declare(out, "syzpilot_calls_total", "counter", "gRPC calls ended.");
    for (size_t method = 0; method <= METHOD_COUNT; method++)
        for (size_t status = 0; status < GRPC_STATUS_COUNT; status++)
            if (counts->calls[method][status] > 0)
                buffer_printf(
                    out,
                    "syzencoder_syzpilot_calls_total{method=\"%s\",status=\"%s\"} %" PRIu64 "\n",
                    methods[method], grpc_status_names[status], counts->calls[method][status]);
    metric_declare(out, "syzpilot_prediction_seconds", "summary", "Time to answer a prediction.");
    buffer_printf(out,
                  "syzencoder_syzpilot_prediction_seconds_sum %.6f\n"
                  "syzencoder_syzpilot_prediction_seconds_count %" PRIu64 "\n",
                  counts->prediction_seconds, counts->calls[METHOD_PREDICTIONS][GRPC_OK]);
}

void syzpilot_write_metrics(struct buffer *out, void *data)
{
    static const char *const registrations[] = {"accepted", "refused", NULL};
    static const char *const batches[] = {"stored", "resent", "rejected", "retry", NULL};
    static const char *const posts[] = {"delivered", "refused", "failed", NULL};
    const struct syzpilot *pilot = data;
    const struct grpc_budget *budget = &pilot->budget;
    uint64_t at_controller =
        pilot->controller ? http_server_load(pilot->controller).refused_peers : 0;

    metric_gauge(out, "syzpilot_tasks", pilot->task_count, "Registered fuzzers.");
    write_results(out, "syzpilot_registrations_total", registrations, pilot->counts.registrations,
                  "Requests to register a fuzzer.");
    write_results(out, "syzpilot_batches_total", batches, pilot->counts.batches,
                  "Batches of labelled programs answered.");
    write_results(out, "syzpilot_guidance_total", posts, pilot->counts.posts,
                  "Attempts to send guidance.");
    metric_counter(out, "syzpilot_examples_total", pilot->counts.examples,
                   "Programs in the stored batches, repeats included.");
    write_calls(out, &pilot->counts);
    metric_gauge(out, "syzpilot_connections", budget->connections, "Open gRPC connections.");
    metric_gauge(out, "syzpilot_open_calls", budget->calls, "gRPC calls under way.");
    metric_gauge(out, "syzpilot_buffered_bytes", budget->buffered_bytes,
                 "gRPC messages in memory.");
    metric_counter(out, "syzpilot_refused_connections_total", budget->refused_peers + at_controller,
                   "Connections from outside the allowed networks.");
}
