#include "reach.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/reach/fit.h"
#include "syzencoder/reach/waypoints.h"

#include <stdlib.h>
#include <string.h>

#define AT(member) offsetof(struct reach_settings, member)

struct reach_settings reach_settings;

const struct option_spec reach_options[] = {
    {"reach", OPTION_TEXT, AT(targets), "F[,F...]",
     .help = "Label by coverage: whether a program reached this kernel function. Several are "
             "waypoints, with the target last.",
     .flag_only = true},
    {"labels", OPTION_TEXT, AT(labels), "L,L[,L...]",
     .help = "The labels from the shallowest to the deepest, if their names do not say.",
     .flag_only = true},
    {"recall", OPTION_REAL, AT(recall), "SHARE", "0.9",
     "The share of reaching programs that skip is to let through.", .minimum = 0.01, .maximum = 1,
     .flag_only = true},
    {"no-encoder", OPTION_SWITCH, AT(no_encoder),
     .help = "Weigh only the calls' parsed features, and not the model's vectors.",
     .flag_only = true},
    {"no-call-labels", OPTION_SWITCH, AT(no_call_labels),
     .help = "Learn from whole programs' coverage, even where each call's is given.",
     .flag_only = true},
    {0},
};

/* A zeroed struct is empty. */
struct names {
    const char *list[REACH_MOST_STEPS + 1];
    size_t count;
};

static struct names given_targets, given_labels;

static size_t names_find(const struct names *names, const char *name)
{
    size_t index = 0;

    while (index < names->count && strcmp(names->list[index], name) != 0)
        index++;
    return index;
}

/* Cuts `text` up in place. */
static bool names_split(struct names *names, char *text, size_t most, struct error *err)
{
    for (char *name; (name = strsep(&text, ","));) {
        char *end = name + strlen(name);

        while (end > name && end[-1] == ' ')
            *--end = '\0';
        name += strspn(name, " ");
        if (!*name)
            return error_set(err, ERROR_INVALID, "a name is empty");
        if (names_find(names, name) < names->count)
            return error_set(err, ERROR_INVALID, "%s comes twice", name);
        if (names->count == most)
            return error_set(err, ERROR_INVALID, "there may be at most %zu", most);
        names->list[names->count++] = name;
    }
    return true;
}

bool reach_check_settings(struct error *err)
{
    if (reach_settings.targets && reach_settings.labels)
        return error_set(err, ERROR_INVALID, "give --reach or --labels, not both");
    if (!names_split(&given_targets, reach_settings.targets, REACH_MOST_STEPS, err))
        return error_prefix(err, "--reach");
    if (!names_split(&given_labels, reach_settings.labels, REACH_MOST_STEPS + 1, err))
        return error_prefix(err, "--labels");
    for (size_t i = 0; i < given_labels.count; i++) {
        for (size_t k = 0; k < i; k++) {
            if (label_names_are_twins(given_labels.list[k], given_labels.list[i]))
                return label_refuse_twins(given_labels.list[k], given_labels.list[i], err);
        }
    }
    return given_labels.count != 1 ||
           error_set(err, ERROR_INVALID, "--labels: a classifier needs two");
}

/* Reads programs into a set, labelled by their coverage or by their "label". */
struct examples {
    struct training *t;
    struct reach_set *set;
    size_t warned;

    struct names targets;
    struct waypoints waypoints; /* those, with the coverage so far */

    struct names labels;                 /* if they are known beforehand */
    char *spelled[REACH_MOST_STEPS + 1]; /* or else each one as it first came, or NULL */
    size_t deepest;
};

static void examples_release(struct examples *e)
{
    reach_set_free(e->set);
    waypoints_release(&e->waypoints);
    for (size_t i = 0; i < COUNT_OF(e->spelled); i++)
        free(e->spelled[i]);
}

static bool add_labelled(struct examples *e, const struct input *input, size_t label,
                         const uint8_t *call_labels, struct error *err)
{
    struct digest digest = digest_of(input->program.text.data, input->program.text.size);
    uint64_t key;

    memcpy(&key, digest.bytes, sizeof key);
    return census_add(&e->t->census, key, label, err) &&
           reach_set_add(e->set, input, label, call_labels, err);
}

static bool add_by_coverage(struct examples *e, const struct input *input, const json_t *record,
                            struct error *err)
{
    struct waypoints *waypoints = &e->waypoints;

    return waypoints_label(waypoints, record, input->call_count, err) &&
           add_labelled(e, input, waypoints->label, waypoints->call_labels, err);
}

static bool find_label(struct examples *e, size_t *label, const char *name, struct error *err)
{
    if (e->labels.count > 0) {
        *label = names_find(&e->labels, name);
        return *label < e->labels.count ||
               (e->t->classifier && reach_label_parse(name, label) && *label < e->labels.count) ||
               error_set(err, ERROR_INVALID, "%s has no label \"%s\"",
                         e->t->classifier ? "the classifier" : "--labels", name);
    }
    if (!reach_label_parse(name, label))
        return error_set(err, ERROR_INVALID,
                         "the label \"%s\" does not say how far a program came: put the labels in "
                         "order with --labels, or use --kind pooled",
                         name);
    e->deepest = max_size(e->deepest, *label);
    if (!e->spelled[*label])
        e->spelled[*label] = memory_copy(name, strlen(name), err);
    return e->spelled[*label] && (strcmp(e->spelled[*label], name) == 0 ||
                                  label_refuse_twins(e->spelled[*label], name, err));
}

static bool add_by_label(struct examples *e, const struct input *input, const json_t *record,
                         struct error *err)
{
    const json_t *value = json_object_get(record, "label");
    char name[TRAINING_LABEL_SIZE];
    size_t label;

    if (!value && coverage_is_in(record))
        return error_set(err, ERROR_INVALID, "it has coverage and no \"label\", %s",
                         e->t->classifier ? "and the classifier names no function"
                                          : "so name a function with --reach");
    if (!value && e->targets.count > 0)
        return error_set(err, ERROR_INVALID, "it has neither a \"label\" nor coverage");
    return training_label_name(name, value, err) && find_label(e, &label, name, err) &&
           add_labelled(e, input, label, NULL, err);
}

static bool add_example(void *context, const struct reader_item *item, struct error *err)
{
    struct examples *e = context;
    const struct training *t = e->t;
    struct input_options options = {FORM_CALLS, .max_tokens = t->max_tokens};
    struct input input = {0};
    bool labelled = t->classifier && !coverage_is_in(item->record);
    bool ok = input_prepare(&input, t->model->tokenizer, item->text, item->size, &options, err) &&
              (e->targets.count > 0 && !labelled ? add_by_coverage(e, &input, item->record, err)
                                                 : add_by_label(e, &input, item->record, err));

    if (ok && input.warning_count > 0 && e->warned++ == 0)
        log_warning("%s: %s", item->place, input.warnings[0]);
    input_release(&input);
    return ok;
}

static size_t steps_of(const struct examples *e)
{
    if (e->targets.count > 0)
        return e->targets.count;
    return e->labels.count > 0 ? e->labels.count - 1 : max_size(e->deepest, 1);
}

/* Labels keep the data's spelling. One that the data lacks is spelled like the first. */
static const char *label_name(char room[REACH_LABEL_SIZE], const struct examples *e, size_t label)
{
    if (e->labels.count > 0)
        return e->labels.list[label];
    if (e->spelled[label])
        return e->spelled[label];
    if (!e->spelled[0] || strcmp(e->spelled[0], "0") != 0)
        return reach_label_name(room, label, steps_of(e));
    snprintf(room, REACH_LABEL_SIZE, "%u", (uint8_t)label);
    return room;
}

static bool log_labels(const struct examples *e, struct error *err)
{
    const char *names[REACH_MOST_STEPS + 1];
    char room[REACH_MOST_STEPS + 1][REACH_LABEL_SIZE];

    for (size_t i = 0; i <= steps_of(e); i++)
        names[i] = label_name(room[i], e, i);
    return census_log(&e->t->census, names, steps_of(e) + 1, err);
}

static bool examples_read(struct examples *e, bool with_vectors, struct error *err)
{
    struct training *t = e->t;

    t->max_tokens = t->classifier ? t->classifier->max_tokens : t->model->config.max_tokens;
    e->set = reach_set_new(with_vectors ? t->model->config.hidden : 0, err);

    bool ok = e->set != NULL;
    for (size_t i = 0; ok && i < e->targets.count; i++)
        ok = waypoints_add(&e->waypoints, e->targets.list[i], err);
    if (!ok || !reader_visit(t->inputs.values, t->inputs.count, &inputs_filter, add_example, e,
                             t->stop, err))
        return false;
    if (e->warned > 1)
        log_warning("%zu programs have warnings: syzencoder tokenize lists them", e->warned);
    return log_labels(e, err);
}

static bool examples_encode(struct examples *e, struct error *err)
{
    struct training *t = e->t;
    size_t calls = reach_set_unencoded_count(e->set);

    if (calls == 0)
        return true;
    log_info("encoding %zu distinct calls", calls);
    t->activity = "encoding: ";
    t->unit = "calls";
    if (training_open_device(t, &t->model->config, err))
        t->base = encoder_new(t->device, t->model, err);
    return t->base && reach_set_encode(e->set, t->base, training_progress(t), err);
}

/* Before the encoder runs, which may take long. */
static bool check_examples(const struct examples *e, struct error *err)
{
    size_t count = reach_set_count(e->set), positives = reach_set_count_reaching(e->set, count, 1);

    for (size_t i = 0; i < e->targets.count; i++) {
        if (!function_table_require(&e->waypoints.functions, e->targets.list[i], err))
            return false;
    }
    if (!reach_check_counts(e->set, count, err))
        return false;
    log_info("read %zu programs, of which %zu are positive", count, positives);
    for (size_t label = 2; label <= steps_of(e); label++) {
        size_t deep = reach_set_count_reaching(e->set, count, label);

        if (deep < REACH_FEWEST_TO_VALIDATE)
            log_warning("only %zu positives pass waypoint %zu, too few to learn much of it", deep,
                        label);
    }
    return true;
}

/* A random order has an average precision near the share of positives, and often twice that. */
static bool is_like_guessing(const struct reach_metrics *metrics)
{
    double share = (double)metrics->positives / (double)metrics->programs;

    return metrics->average_precision < share * (2 - share);
}

static bool fit(struct reach_model *model, struct examples *e, struct error *err)
{
    struct training *t = e->t;
    struct coverage_head head = {0};
    struct reach_args args = {
        .count = reach_set_count(e->set),
        .steps = steps_of(e),
        .targets = e->targets.count > 0 ? e->targets.list : NULL,
        .head = &head,
        .recall = reach_settings.recall,
        .no_encoder = reach_settings.no_encoder,
        .no_call_labels = reach_settings.no_call_labels,
        .progress = training_progress(t),
    };

    t->activity = "fitting: ";
    t->unit = "steps";

    bool ok = coverage_head_load(&head, t->model, err) && reach_fit(model, e->set, &args, err);
    if (ok && model->metrics.programs > 0 && is_like_guessing(&model->metrics))
        log_warning("on later programs, the classifier does little better than guessing");
    if (ok && model->metrics.programs == 0)
        log_warning("too few examples to measure the classifier, which takes %d positives with "
                    "negatives among them: it has no metrics, and a cautious threshold",
                    REACH_FEWEST_TO_VALIDATE);
    coverage_head_release(&head);
    return ok;
}

static json_t *publish(const struct reach_model *model, const struct examples *e, struct error *err)
{
    const char *output = training_settings.output, *labels[REACH_MOST_STEPS + 1];
    char room[REACH_MOST_STEPS + 1][REACH_LABEL_SIZE];
    size_t count = reach_set_count(e->set);
    json_t *names = json_array(), *report = NULL;
    struct buffer file = {0};

    for (size_t i = 0; i <= model->steps; i++) {
        labels[i] = label_name(room[i], e, i);
        json_append(&names, json_lossy_string(labels[i], strlen(labels[i])));
    }
    file_sweep_beside(output);
    if (classifier_serialize_reach(&file, model, labels, e->t->model, err) &&
        file_replace(output, file.data, file.size, err)) {
        report = json_pack("{sI sI sI sO sI sf so}", "programs", (json_int_t)count, "positives",
                           (json_int_t)reach_set_count_reaching(e->set, count, 1), "held_out",
                           (json_int_t)model->metrics.programs, "labels", names, "features",
                           (json_int_t)model->feature_count, "threshold", model->threshold,
                           "metrics", reach_metrics_json(&model->metrics));
        if (!report)
            error_no_memory(err);
    }
    json_decref(names);
    buffer_release(&file);
    return report;
}

json_t *reach_finetune(struct training *t, struct error *err)
{
    struct examples e = {t, .targets = given_targets, .labels = given_labels};
    struct reach_model model = {0};
    bool ok = examples_read(&e, !reach_settings.no_encoder, err) && check_examples(&e, err) &&
              file_make_folders_for(training_settings.output, err) && examples_encode(&e, err) &&
              fit(&model, &e, err);
    json_t *report = ok ? publish(&model, &e, err) : NULL;

    reach_model_release(&model);
    examples_release(&e);
    return report;
}

bool reach_judge(struct training *t, struct metrics *metrics, struct reach_metrics *own,
                 struct error *err)
{
    const struct reach_model *model = &t->classifier->reach;
    struct examples e = {.t = t};
    size_t labels = metrics->label_count = model->steps + 1;

    while (e.labels.count < labels) {
        if (e.labels.count < model->steps && model->targets[e.labels.count])
            e.targets.list[e.targets.count++] = model->targets[e.labels.count];
        e.labels.list[e.labels.count] = t->classifier->head.labels[e.labels.count].name;
        e.labels.count++;
    }
    metrics->confusion = memory_new(labels * labels, sizeof *metrics->confusion, err);

    bool ok = metrics->confusion && examples_read(&e, model->width > 0, err) &&
              examples_encode(&e, err) &&
              reach_set_evaluate(own, metrics->confusion, e.set, model,
                                 (struct span){0, reach_set_count(e.set)}, err);
    if (ok && own->positives < REACH_FEWEST_TO_VALIDATE)
        log_warning("%zu positives are too few for these figures to mean much", own->positives);
    metrics->targets = own->programs;
    metrics->total_loss = own->loss * (double)own->programs;
    examples_release(&e);
    return ok;
}
