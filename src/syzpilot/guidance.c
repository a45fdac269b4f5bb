/*
 * Attributes the newest programs that went deepest. A call's weight is its share of their scores. A
 * template is one program's best call, after the calls that made its resources.
 */
#include "internal.h"

#include "syzencoder/base/json.h"
#include "syzencoder/online/explain.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* As many as SyzPilot's own server reads and sends, and as its fuzzer takes. */
enum { MOST_PROGRAMS = 48, MOST_WEIGHTS = 30, MOST_TEMPLATES = 16, MOST_TEMPLATE_CALLS = 32 };

enum { LONGEST_NAME = 128 };

/* The share of the fuzzer's seeds that it should choose for having a preferred call. */
static const double preferred_ratio = 0.5;

struct mutation_template {
    json_t *calls;
    double score;
};

struct evidence {
    struct explanation explanation;
    struct mutation_template templates[MOST_PROGRAMS];
    size_t template_count;
};

/* syzkaller takes these calls only from seeds. The fuzzer drops a whole template that has one. */
static bool is_never_generated(const char *name)
{
    static const char *const starts[] = {"syz_mount_image", "syz_read_part_table",
                                         "syz_kvm_assert_"};

    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

/* The names of a call and the makers behind it, in the program's order. */
static json_t *list_with_makers(const struct arguments *arguments, size_t last, struct error *err)
{
    bool *needed = memory_new(last + 1, sizeof *needed, err);
    json_t *names = needed ? json_array() : NULL;

    for (size_t i = last + 1; names && i-- > 0;) {
        const struct argument *nodes = arguments->calls[i].arguments;

        needed[i] |= i == last;
        for (size_t k = 0; needed[i] && k < nodes->extent; k++)
            if (nodes[k].kind == ARGUMENT_RESOURCE && nodes[k].resource.maker)
                needed[nodes[k].resource.maker - arguments->calls] = true;
    }
    for (size_t i = 0; names && i <= last; i++) {
        struct span name = arguments->calls[i].name;

        if (needed[i] && !is_never_generated(arguments->text + name.start))
            json_append(&names, json_lossy_string(arguments->text + name.start,
                                                  min_size(span_length(name), LONGEST_NAME)));
    }
    free(needed);
    return names;
}

static bool add_template(const struct query_result *result, void *data, struct error *err)
{
    struct evidence *evidence = data;
    const struct arguments *arguments = &result->input.arguments;
    size_t best = 0, at = 0;
    double score = 0;

    for (size_t call = 0; call < result->input.call_count; call++) {
        if (result->call_scores[call].whole > score &&
            !is_never_generated(arguments->text + arguments->calls[call].name.start)) {
            best = call;
            score = result->call_scores[call].whole;
        }
    }
    if (score == 0)
        return true;

    json_t *calls = list_with_makers(arguments, best, err);
    if (!calls)
        return error_no_memory(err);
    while (at < evidence->template_count && !json_equal(evidence->templates[at].calls, calls))
        at++;
    if (json_array_size(calls) <= MOST_TEMPLATE_CALLS) {
        if (at == evidence->template_count)
            evidence->templates[evidence->template_count++].calls = json_incref(calls);
        evidence->templates[at].score += score;
    }
    json_decref(calls);
    return true;
}

static json_t *describe_weights(const struct ranking *ranking, size_t count)
{
    json_t *weights = json_object();

    for (size_t i = 0; i < count; i++) {
        const struct ranking_row *row = &ranking->rows[i];

        if (!is_never_generated(row->name) &&
            json_object_setn_new(weights, row->name, strnlen(row->name, LONGEST_NAME),
                                 json_real(row->weight)) != 0) {
            json_decref(weights);
            return NULL;
        }
    }
    return weights;
}

/* These choose among the seeds, so the calls that are never generated count too. */
static json_t *describe_hints(const struct ranking *ranking, size_t count)
{
    json_t *names = json_array();

    for (size_t i = 0; i < count; i++)
        json_append(&names, json_lossy_string(ranking->rows[i].name,
                                              strnlen(ranking->rows[i].name, LONGEST_NAME)));
    return json_pack("{s:o, s:f}", "preferred_syscalls", names, "preferred_ratio",
                     count > 0 ? preferred_ratio : 0);
}

static int best_first(const void *left, const void *right)
{
    const struct mutation_template *a = left, *b = right;

    return (a->score < b->score) - (a->score > b->score);
}

static json_t *describe_templates(const struct mutation_template *templates, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_append(&list,
                    json_pack("{s:s, s:O, s:f, s:s}", "type", "sequence", "syscalls",
                              templates[i].calls, "priority",
                              templates[i].score / templates[0].score, "insert_mode", "prefix"));
    return list;
}

static void write_body(struct buffer *out, int64_t version, const struct task_record *task,
                       struct evidence *evidence)
{
    const struct ranking *ranking = &evidence->explanation.ranking;
    time_t now = time(NULL);
    char timestamp[32];

    qsort(evidence->templates, evidence->template_count, sizeof(struct mutation_template),
          best_first);
    strftime(timestamp, sizeof timestamp, "%FT%TZ", gmtime_r(&now, &(struct tm){0}));

    size_t weights = task->wants_weights ? min_size(ranking->count, MOST_WEIGHTS) : 0;
    size_t templates =
        task->wants_templates ? min_size(evidence->template_count, MOST_TEMPLATES) : 0;
    /* Guidance with neither would clear what the fuzzer has. */
    if (weights + templates > 0)
        json_write(out, json_pack("{s:I, s:s, s:o, s:o, s:o}", "version", (json_int_t)version,
                                  "timestamp", timestamp, "syscall_weights",
                                  describe_weights(ranking, weights), "mutation_templates",
                                  describe_templates(evidence->templates, templates),
                                  "generation_hints", describe_hints(ranking, weights)));
}

bool guidance_write(struct buffer *out, int64_t version, const struct task_record *task,
                    struct classifier *classifier, struct syzpilot *pilot, struct error *err)
{
    struct evidence evidence = {
        .explanation = {classifier, MOST_PROGRAMS, add_template, .data = &evidence}};
    bool ok = online_explain(pilot->online, &pilot->guide.pacer, &evidence.explanation, err);

    if (ok)
        write_body(out, version, task, &evidence);
    for (size_t i = 0; i < evidence.template_count; i++)
        json_decref(evidence.templates[i].calls);
    ranking_release(&evidence.explanation.ranking);
    return ok && buffer_check(out, err);
}
