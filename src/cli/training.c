#include "training.h"

#include "interrupt.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/formats/coverage.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/input/input.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

struct training_settings training_settings;

const struct option_spec training_run_options[] = {
    {"max-tokens", OPTION_COUNT, TRAINING_FIELD(max_tokens), "N",
     .help =
         "Tokens to read of each program. Without it, as many as the model or classifier takes.",
     .maximum = 1 << 17, .flag_only = true},
    {"seed", OPTION_COUNT, HYPERPARAMETER(seed), "N", "0", "Decides all that is random.",
     .flag_only = true},
    SERVICE_THREADS_OPTION(TRAINING_FIELD(service.device.cpu.threads)),
    SERVICE_KERNELS_OPTION(TRAINING_FIELD(service.device.cpu.kernels)),
    SERVICE_PRODUCTS_OPTION(TRAINING_FIELD(service.device.cpu.products)),
    {0},
};

const struct option_spec training_hyperparameter_options[] = {
    {"steps", OPTION_COUNT, HYPERPARAMETER(steps), "N",
     .help = "Steps to take, in place of --epochs.", .maximum = 1e12, .flag_only = true},
    {"batch", OPTION_COUNT, HYPERPARAMETER(batch), "N",
     .help = "Programs in a step. Memory does not grow with it.", .maximum = 1e9,
     .flag_only = true},
    {"learning-rate", OPTION_REAL, HYPERPARAMETER(learning_rate), "RATE",
     .help = "The peak rate. Without it, one that suits the model.", .maximum = 10,
     .flag_only = true},
    {"warmup", OPTION_REAL, HYPERPARAMETER(warmup), "SHARE", "0.05",
     "The share of the steps in which the rate rises; then it falls along a cosine.", .maximum = 1,
     .flag_only = true},
    {"weight-decay", OPTION_REAL, HYPERPARAMETER(weight_decay), "RATE", "0.01",
     "AdamW's decay, of all but biases and norms.", .maximum = 10, .flag_only = true},
    {"clip", OPTION_REAL, HYPERPARAMETER(clip), "LENGTH", "1",
     "Gradients are scaled down to this length; 0 leaves them.", .flag_only = true},
    {"no-dropout", OPTION_SWITCH, HYPERPARAMETER(no_dropout),
     .help = "Ignore the dropout in the model's config.", .flag_only = true},
    {"validation", OPTION_REAL, HYPERPARAMETER(validation), "SHARE", "0.1",
     "The share of programs to hold out. With 0, the last weights are kept, not the best.",
     .maximum = 0.5, .flag_only = true},
    {"validate-every", OPTION_COUNT, HYPERPARAMETER(validate_every), "N",
     .help = "Steps between validations.", .maximum = 1e12, .flag_only = true},
    {0},
};

bool training_open_device(struct training *t, const struct model_config *config, struct error *err)
{
    t->device = device_open(&training_settings.service.device, config, err);
    return t->device != NULL;
}

const struct encoder *training_load(struct training *t, struct error *err)
{
    t->base = encoder_new(t->device, t->model, err);
    if (!t->base || !t->classifier)
        return t->base;
    t->derived = encoder_derive(t->base, &t->classifier->weights, err);
    return t->derived;
}

void training_unload(struct training *t)
{
    encoder_free(t->derived);
    encoder_free(t->base);
    t->derived = t->base = NULL;
}

/* Spreadsheets and data frames write 1 as 1.0. */
static bool is_whole(const json_t *value)
{
    double number = json_number_value(value);

    return json_is_number(value) && number == trunc(number) && fabs(number) < 0x1p53;
}

static const char *spell_label(char room[TRAINING_LABEL_SIZE], const json_t *value)
{
    const char *text = json_string_value(value);

    if (is_whole(value)) {
        snprintf(room, TRAINING_LABEL_SIZE, "%lld", (long long)json_number_value(value));
        return room;
    }
    if (json_is_boolean(value))
        return json_is_true(value) ? "true" : "false";
    return text && strlen(text) == json_string_length(value) ? text : "";
}

bool training_label_name(char name[TRAINING_LABEL_SIZE], const json_t *value, struct error *err)
{
    char number[TRAINING_LABEL_SIZE];
    const char *text = spell_label(number, value);
    struct span kept = utf8_trim(text);

    if (!value)
        return error_set(err, ERROR_INVALID,
                         "expected a JSON line with a \"label\", or a CSV row with one");
    if (span_length(kept) == 0 || span_length(kept) > TRAINING_LONGEST_LABEL)
        return error_set(err, ERROR_INVALID,
                         "\"label\" must be a whole number, or a name of 1 to %d bytes",
                         TRAINING_LONGEST_LABEL);
    snprintf(name, TRAINING_LABEL_SIZE, "%.*s", (int)span_length(kept), text + kept.start);
    return true;
}

static bool read_label(struct labels *labels, size_t *index, const json_t *record,
                       struct error *err)
{
    const json_t *value = json_object_get(record, "label");
    char name[TRAINING_LABEL_SIZE];

    if (!value && coverage_is_in(record))
        return error_set(err, ERROR_INVALID,
                         "it has coverage and no \"label\": finetune --reach learns from coverage");
    return training_label_name(name, value, err) && labels_find(labels, index, name, err);
}

struct dataset_reader {
    struct training *t;
    bool labelled;
    const struct tokenizer *tokenizer;
    struct input_options options;
    size_t programs, tokens, truncated, warned;
};

/* A label is the whole program's, so its calls go through the encoder in one pass. */
static bool add_labelled(struct dataset_reader *r, const struct input *input, const json_t *record,
                         struct error *err)
{
    struct training *t = r->t;
    size_t label = 0, count = 0, room = t->device->training_tokens;

    while (count < input->window_count && input->windows[count].count <= room)
        room -= input->windows[count++].count;
    r->truncated += count < input->window_count;
    return read_label(&t->labels, &label, record, err) &&
           dataset_add_windows(&t->dataset, input->windows, count, label, err);
}

static bool add_examples(struct dataset_reader *r, const struct input *input, const json_t *record,
                         struct error *err)
{
    struct training *t = r->t;

    if (t->coverage)
        return coverage_set_add(t->coverage, input, record, t->device->training_tokens, err);
    if (r->labelled)
        return add_labelled(r, input, record, err);
    for (size_t i = 0; i < input->window_count; i++) {
        if (!dataset_add_windows(&t->dataset, &input->windows[i], 1, 0, err))
            return false;
    }
    return true;
}

static bool read_example(void *context, const struct reader_item *item, struct error *err)
{
    struct dataset_reader *r = context;
    struct input input = {0};
    bool ok = input_prepare(&input, r->tokenizer, item->text, item->size, &r->options, err) &&
              add_examples(r, &input, item->record, err);

    if (ok && input.warning_count > 0 && r->warned++ == 0)
        log_warning("%s: %s", item->place, input.warnings[0]);
    r->programs++;
    r->tokens += input.tokens.count;
    r->truncated += input.tokens.truncated;
    input_release(&input);
    return ok;
}

/* Programs count as the same if the model reads the same tokens of them. */
static bool count_labels(struct training *t, struct error *err)
{
    const char *names[HEAD_MOST_CLASSES];

    labels_sort(&t->labels, &t->dataset);
    for (size_t i = 0; i < t->dataset.count; i++) {
        if (!census_add(&t->census, t->dataset.examples[i].hash, t->dataset.examples[i].label, err))
            return false;
    }
    for (size_t i = 0; i < t->labels.count; i++)
        names[i] = t->labels.list[i].name;
    if (t->labels.guessed)
        log_warning("numbers are taken for the classifier's classes, of which 0 is \"%s\": use its "
                    "names if they mean otherwise",
                    t->labels.list[0].name);
    return census_log(&t->census, names, t->labels.count, err);
}

bool training_read(struct training *t, const struct tokenizer *tokenizer, size_t most_tokens,
                   bool labelled, struct error *err)
{
    t->max_tokens = training_settings.max_tokens;
    if (t->max_tokens == 0 && t->classifier)
        t->max_tokens = t->classifier->max_tokens;
    if (t->max_tokens == 0)
        t->max_tokens = most_tokens;
    if (t->max_tokens > most_tokens)
        return error_set(err, ERROR_INVALID, "--max-tokens is %zu, but the model reads at most %zu",
                         t->max_tokens, most_tokens);

    struct dataset_reader r = {t, labelled, tokenizer,
                               .options = {t->form, .max_tokens = t->max_tokens}};
    t->dataset.seed = training_settings.hyperparameters.seed;
    if (!reader_visit(t->inputs.values, t->inputs.count, &inputs_filter, read_example, &r, t->stop,
                      err))
        return false;
    if (r.warned > 1)
        log_warning("%zu programs have warnings: syzencoder tokenize lists them", r.warned);
    if (t->form == FORM_CALLS && r.truncated > 0)
        log_warning("%zu programs lose their last calls: a pass holds %zu tokens", r.truncated,
                    t->device->training_tokens);
    if (t->form == FORM_CALLS)
        log_info("read %zu programs of %zu tokens, call by call", r.programs, r.tokens);
    else
        log_write(r.truncated > 0 ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                  "read %zu programs of %zu tokens; %zu were cut to %zu", r.programs, r.tokens,
                  r.truncated, t->max_tokens);
    t->programs = r.programs;
    t->truncated = r.truncated;
    return !labelled || count_labels(t, err);
}

bool training_report_truncated(json_t *report, const struct training *t)
{
    return t->truncated == 0 ||
           json_object_set_new(report, "truncated", json_integer((json_int_t)t->truncated)) == 0;
}

json_t *training_label_names(const struct training *t)
{
    json_t *names = json_array();

    for (size_t i = 0; i < t->labels.count; i++)
        json_append(&names, json_string(t->labels.list[i].name));
    return names;
}

static bool open_classifier(struct training *t, const char *path, struct error *err)
{
    t->classifier = classifier_file_open(path, path, t->model, err);
    return t->classifier && labels_inherit(&t->labels, &t->classifier->head, err);
}

static void training_release(struct training *t)
{
    json_decref(t->identity);
    free(t->checkpoint);
    trainer_free(t->trainer);
    frozen_cache_free(t->frozen);
    split_release(&t->split);
    dataset_release(&t->dataset);
    labels_release(&t->labels);
    census_release(&t->census);
    training_unload(t);
    device_close(t->device);
    classifier_file_close(t->classifier);
    output_unlock(&t->lock);
}

static bool print_report(json_t *report, struct error *err)
{
    struct buffer text = {0};
    bool empty = json_is_null(report);

    json_write(&text, report);

    bool ok = buffer_check(&text, err);
    if (ok && !empty)
        puts(text.data);
    buffer_release(&text);
    return ok;
}

enum outcome training_main(training_work *work, bool with_model, struct operands inputs,
                           struct error *err)
{
    struct training t = {inputs, .stop = interrupt_watch()};
    const char *classifier = training_settings.classifier;
    const char *output = training_settings.output;
    struct service *service = NULL;

    /* A log that nobody reads any more must not end hours of work. */
    signal(SIGPIPE, SIG_IGN);

    bool ok =
        !output || (training_settings.output_is_folder ? output_lock_folder(&t.lock, output, err)
                                                       : output_lock_file(&t.lock, output, err));
    if (ok && with_model) {
        if (model_choose(&training_settings.service, classifier, NULL, err))
            service = service_open(&training_settings.service, t.stop, err);
        ok = service != NULL;
    }
    if (service) {
        t.model = service->model;
        t.model_folder = service->folder;
    }
    interrupt_break_reads();
    ok = ok && (!classifier || open_classifier(&t, classifier, err)) &&
         (!t.model || form_choose(&t.form, training_settings.canonical, t.model->config.form,
                                  t.classifier ? &t.classifier->form : NULL, err));

    json_t *report = ok ? work(&t, err) : NULL;
    training_release(&t);
    service_free(service);
    if (t.misused)
        return OUTCOME_MISUSED;
    return report && print_report(report, err) ? OUTCOME_DONE : OUTCOME_FAILED;
}
