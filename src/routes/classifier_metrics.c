/* Each classifier's part of GET /metrics. A classifier's name needs no escaping in a label. */
#include "route.h"

#include "syzencoder/base/metric.h"

#include <math.h>

enum { SERIES = 14 };

struct series {
    const char *name;
    double value; /* NaN if it is not known */
    const char *help;
};

struct all_series {
    struct series of[SERIES];
};

static struct all_series series_of(const struct online_summary *s)
{
    const struct reach_metrics *m = &s->metrics;
    double measured = m->programs > 0 ? 1 : NAN;

    return (struct all_series){{
        {"classifier_age_seconds", online_age(s), "Since its version was trained or uploaded."},
        {"classifier_average_precision", measured * m->average_precision,
         "On the newest examples that its version has not learnt from."},
        {"classifier_precision", measured * m->precision, "Of the likeliest label, on those."},
        {"classifier_recall", measured * m->recall, "Of the likeliest label, on those."},
        {"classifier_loss", measured * m->loss, "The mean cross-entropy on those."},
        {"classifier_skip_share", measured * m->skip_share, "The share of those that it skips."},
        {"classifier_skip_recall", measured * m->skip_recall,
         "The share of their positives that it lets through."},
        {"classifier_skip_suspended", s->skip_suspended,
         "Whether it fails on those, and so skips nothing."},
        {"classifier_examples", (double)s->examples, "Distinct programs in the store."},
        {"classifier_positives", (double)s->positives, "Those that reached a waypoint."},
        {"classifier_training", s->state == ONLINE_TRAINING,
         "Whether a round is due or under way."},
        {"classifier_failing", s->failing, "Whether its last round ended in an error."},
        {"classifier_promotions_total", (double)s->promotions, "Candidates that passed the gate."},
        {"classifier_rejections_total", (double)s->rejections, "Candidates that did not."},
    }};
}

/* A series' lines must stand together, so each has a buffer of its own. */
struct lines {
    struct buffer versions;
    struct buffer of[SERIES];
};

static void add_summary(const struct online_summary *s, void *data)
{
    struct lines *lines = data;
    struct all_series all = series_of(s);

    if (*s->version)
        buffer_printf(&lines->versions,
                      "syzencoder_classifier_info{classifier=\"%s\",version=\"%s\"} 1\n", s->name,
                      s->version);
    for (size_t i = 0; i < SERIES; i++) {
        if (!isnan(all.of[i].value))
            buffer_printf(&lines->of[i], "syzencoder_%s{classifier=\"%s\"} %.10g\n", all.of[i].name,
                          s->name, all.of[i].value);
    }
}

static void add_file(const struct classifier *classifier, void *lines)
{
    struct online_summary summary = online_summarize_file(classifier);

    add_summary(&summary, lines);
}

static void move_lines(struct buffer *out, struct buffer *lines)
{
    if (lines->size > 0)
        buffer_append(out, lines->data, lines->size);
    out->failed |= lines->failed;
    buffer_release(lines);
}

void metrics_write_classifiers(struct buffer *out, const struct router *router)
{
    struct all_series all = series_of(&(struct online_summary){0});
    struct lines lines = {0};

    if (router->online)
        online_visit(router->online, add_summary, &lines);
    else if (router->service)
        classifiers_visit(router->service->classifiers, add_file, &lines);
    metric_declare(out, "classifier_info", "gauge", "The version that serves.");
    move_lines(out, &lines.versions);
    for (size_t i = 0; i < SERIES; i++) {
        const char *name = all.of[i].name;

        metric_declare(out, name, strstr(name, "_total") ? "counter" : "gauge", all.of[i].help);
        move_lines(out, &lines.of[i]);
    }
    if (router->follower)
        metric_gauge(out, "follow_lag_seconds", (size_t)follower_lag(router->follower),
                     "Since this replica last had all of its learner's classifiers.");
}
