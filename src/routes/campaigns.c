/* What campaigns have seen and chosen, under /v1/campaigns and in /metrics; and deleting one. */
#include "route.h"

#include "syzencoder/base/metric.h"

#include <math.h>
#include <string.h>

enum { DIGITS = 5 };

static json_t *status_json(const struct campaign_status *s)
{
    json_t *history = json_array();

    for (size_t i = 0; i < s->point_count; i++)
        json_append(&history, json_pack("{sI sf}", "measured", (json_int_t)s->points[i].measured,
                                        "lift", s->points[i].lift));
    return json_pack("{ss sI sI sI sI sI sf so s{sf sf} s{sf sf} so}", "name", s->name,
                     "executions", (json_int_t)s->executions, "finds", (json_int_t)s->finds,
                     "scored", (json_int_t)s->scored, "chosen", (json_int_t)s->chosen, "measured",
                     (json_int_t)s->measured, "draws", s->draws, "lift",
                     isnan(s->lift) ? json_null() : json_real(s->lift), "best", "runs",
                     s->best.runs, "finds", s->best.finds, "random", "runs", s->random.runs,
                     "finds", s->random.finds, "history", history);
}

/* Takes `value`. */
static bool reply(struct exchange *exchange, json_t *value, struct error *err)
{
    bool ok = value ? json_write_with(&exchange->reply, value,
                                      JSON_COMPACT | JSON_REAL_PRECISION(DIGITS), err)
                    : error_no_memory(err);

    json_decref(value);
    return ok;
}

static bool describe(struct exchange *exchange, struct error *err)
{
    struct campaign_status status;

    return exchange_learns(exchange, err) &&
           campaigns_status(exchange->campaigns, exchange->request.name, &status, err) &&
           reply(exchange, status_json(&status), err);
}

static void append_status(const struct campaign_status *status, void *list)
{
    json_append(list, status_json(status));
}

static bool list_campaigns(struct exchange *exchange, struct error *err)
{
    json_t *list = json_array();

    if (exchange->campaigns)
        campaigns_visit(exchange->campaigns, append_status, &list);
    return reply(exchange, json_pack("{so}", "campaigns", list), err);
}

static bool delete_campaign(struct exchange *exchange, struct error *err)
{
    const char *name = exchange->request.name;

    return exchange_learns(exchange, err) && campaigns_delete(exchange->campaigns, name, err) &&
           reply(exchange, json_pack("{ss sb}", "name", name, "deleted", true), err);
}

static const struct {
    const char *name, *help;
} series[] = {
    {"campaign_executions_total", "Executions that it has learnt from."},
    {"campaign_finds_total", "Those that found new coverage."},
    {"campaign_scored_total", "Programs that it was asked about."},
    {"campaign_chosen_total", "Those that it chose to run."},
    {"campaign_draws", "Programs drawn for each of the best that runs."},
    {"campaign_lift",
     "How many times as often the best find new coverage as a random sample does."},
};

struct series_writer {
    struct buffer *out;
    size_t index;
};

static void write_value(const struct campaign_status *s, void *data)
{
    const struct series_writer *writer = data;
    const double values[COUNT_OF(series)] = {
        (double)s->executions, (double)s->finds, (double)s->scored,
        (double)s->chosen,     s->draws,         s->lift};

    if (!isnan(values[writer->index]))
        buffer_printf(writer->out, "syzencoder_%s{campaign=\"%s\"} %.15g\n",
                      series[writer->index].name, s->name, values[writer->index]);
}

void metrics_write_campaigns(struct buffer *out, const struct router *router)
{
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        metric_declare(out, series[i].name, strstr(series[i].name, "_total") ? "counter" : "gauge",
                       series[i].help);
        if (router->campaigns)
            campaigns_visit(router->campaigns, write_value, &(struct series_writer){out, i});
    }
}

const struct route list_campaigns_route = {.prepare = list_campaigns};
const struct route campaign_status_route = {.prepare = describe, .uses_store = true};
const struct route delete_campaign_route = {.prepare = delete_campaign, .uses_store = true};
