/* Each classifier's part of GET /metrics. A classifier's name needs no escaping in a label. */
#include "route.h"

#include "syzencoder/base/metric.h"

#include <math.h>

enum series {
    AGE,
    AVERAGE_PRECISION,
    PRECISION,
    RECALL,
    LOSS,
    SKIP_SHARE,
    SKIP_RECALL,
    SKIP_SUSPENDED,
    EXAMPLES,
    POSITIVES,
    TRAINING,
    FAILING,
    PROMOTIONS,
    REJECTIONS,
    SERIES
};

static const struct {
    const char *name, *type, *help;
} series[SERIES] = {
    [AGE] = {"classifier_age_seconds", "gauge", "Since its version was trained or uploaded."},
    [AVERAGE_PRECISION] = {"classifier_average_precision", "gauge",
                           "On the newest examples that its version has not learnt from."},
    [PRECISION] = {"classifier_precision", "gauge", "Of the likeliest label, on those."},
    [RECALL] = {"classifier_recall", "gauge", "Of the likeliest label, on those."},
    [LOSS] = {"classifier_loss", "gauge", "The mean cross-entropy on those."},
    [SKIP_SHARE] = {"classifier_skip_share", "gauge", "The share of those that it skips."},
    [SKIP_RECALL] = {"classifier_skip_recall", "gauge",
                     "The share of their positives that it lets through."},
    [SKIP_SUSPENDED] = {"classifier_skip_suspended", "gauge",
                        "Whether it fails on those, and so skips nothing."},
    [EXAMPLES] = {"classifier_examples", "gauge", "Distinct programs in the store."},
    [POSITIVES] = {"classifier_positives", "gauge", "Those that reached a waypoint."},
    [TRAINING] = {"classifier_training", "gauge", "Whether a round is due or under way."},
    [FAILING] = {"classifier_failing", "gauge", "Whether its last round ended in an error."},
    [PROMOTIONS] = {"classifier_promotions_total", "counter", "Candidates that passed the gate."},
    [REJECTIONS] = {"classifier_rejections_total", "counter", "Candidates that did not."},
};

/* A series' lines must stand together, so each has a buffer of its own. */
struct lines {
    struct buffer versions;
    struct buffer of[SERIES];
};

static void add_summary(const struct online_summary *s, void *data)
{
    struct lines *lines = data;
    const struct reach_metrics *m = &s->metrics;
    double measured = m->programs > 0 ? 1 : NAN;
    const double values[SERIES] = {
        [AGE] = online_age(s),
        [AVERAGE_PRECISION] = measured * m->average_precision,
        [PRECISION] = measured * m->precision,
        [RECALL] = measured * m->recall,
        [LOSS] = measured * m->loss,
        [SKIP_SHARE] = measured * m->skip_share,
        [SKIP_RECALL] = measured * m->skip_recall,
        [SKIP_SUSPENDED] = s->skip_suspended,
        [EXAMPLES] = (double)s->examples,
        [POSITIVES] = (double)s->positives,
        [TRAINING] = s->state == ONLINE_TRAINING,
        [FAILING] = s->failing,
        [PROMOTIONS] = (double)s->promotions,
        [REJECTIONS] = (double)s->rejections,
    };

    if (*s->version)
        buffer_printf(&lines->versions,
                      "syzencoder_classifier_info{classifier=\"%s\",version=\"%s\"} 1\n", s->name,
                      s->version);
    for (size_t i = 0; i < SERIES; i++) {
        if (!isnan(values[i]))
            buffer_printf(&lines->of[i], "syzencoder_%s{classifier=\"%s\"} %.10g\n", series[i].name,
                          s->name, values[i]);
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
    struct lines lines = {0};

    if (router->online)
        online_visit(router->online, add_summary, &lines);
    else if (router->service)
        classifiers_visit(router->service->classifiers, add_file, &lines);
    metric_declare(out, "classifier_info", "gauge", "The version that serves.");
    move_lines(out, &lines.versions);
    for (size_t i = 0; i < SERIES; i++) {
        metric_declare(out, series[i].name, series[i].type, series[i].help);
        move_lines(out, &lines.of[i]);
    }
    if (router->follower)
        metric_gauge(out, "follow_lag_seconds", (size_t)follower_lag(router->follower),
                     "Since this replica last had all of its learner's classifiers.");
}
