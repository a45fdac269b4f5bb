#include "run.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"

#include <stdlib.h>
#include <string.h>

#define CALL_CACHE_BYTES (16 * MIB)

bool run_open(struct run *run, struct error *err)
{
    const char *path = run->job.classifier;
    struct model *model = run->job.model;

    if (path) {
        run->classifier = classifier_file_open(path, path, model, err);
        if (!run->classifier)
            return false;
        labels_inherit(&run->labels, &run->classifier->head);
    }
    run->device = device_open(&run->job.device, &model->config, err);
    return run->device && form_choose(&run->form, run->job.canonical, model->config.form,
                                      path ? &run->classifier->form : NULL, err);
}

json_t *run_report(json_t *report, struct error *err)
{
    if (!report)
        error_no_memory(err);
    return report;
}

json_t *run_close(struct run *run, json_t *report, struct error *err)
{
    json_decref(run->identity);
    trainer_release(&run->trainer);
    frozen_cache_close(&run->frozen);
    split_release(&run->split);
    dataset_release(&run->dataset);
    coverage_set_release(&run->coverage);
    labels_release(&run->labels);
    label_tally_release(&run->tally);
    run_unload(run);
    device_close(run->device);
    classifier_file_close(run->classifier);
    if (!json_is_object(report) || run->truncated == 0)
        return report;
    return run_report(
        json_merged(report, json_pack("{sI}", "truncated", (json_int_t)run->truncated)), err);
}

const struct encoder *run_load(struct run *run, struct error *err)
{
    run->base = encoder_new(run->device, run->job.model, err);
    if (!run->base || !run->classifier)
        return run->base;
    run->derived = encoder_derive(run->base, &run->classifier->weights, err);
    return run->derived;
}

void run_unload(struct run *run)
{
    encoder_free(run->derived);
    encoder_free(run->base);
    run->derived = run->base = NULL;
}

struct reading {
    struct run *run;
    const struct tokenizer *tokenizer;
    struct input_options options;
    run_adder *add;
    size_t tokens, warned;
};

static bool read_program(void *context, const struct reader_item *item, struct error *err)
{
    struct reading *r = context;
    struct input input = {0};
    bool ok = input_prepare(&input, r->tokenizer, item->text, item->size, &r->options, err) &&
              r->add(r->run, &input, item, err);

    if (ok && input.warning_count > 0 && r->warned++ == 0)
        log_warning("%s: %s", item->place, input.warnings[0]);
    r->tokens += input.tokens.count;
    r->run->programs++;
    r->run->truncated += input.tokens.truncated;
    input_release(&input);
    return ok;
}

bool run_read(struct run *run, const struct tokenizer *tokenizer, size_t most_tokens,
              run_adder *add, struct error *err)
{
    const struct training_inputs *in = &run->job.inputs;
    size_t *max_tokens = &run->job.max_tokens;

    if (*max_tokens == 0)
        *max_tokens = run->classifier ? run->classifier->max_tokens : most_tokens;
    if (*max_tokens > most_tokens)
        return error_set(err, ERROR_INVALID, "--max-tokens is %zu, but the model reads at most %zu",
                         *max_tokens, most_tokens);
    run->dataset.seed = run->job.hyperparameters.seed;

    struct call_cache *cache = call_cache_new(CALL_CACHE_BYTES, err);
    struct reading r = {
        run, tokenizer, {run->form, .max_tokens = *max_tokens, .call_cache = cache}, .add = add};
    bool ok =
        cache && reader_visit(in->paths, in->count, in->filter, read_program, &r, in->stop, err);

    call_cache_free(cache);
    if (!ok)
        return false;
    if (r.warned > 1)
        log_warning("%zu programs have warnings: syzencoder tokenize lists them", r.warned);
    if (run->form == FORM_CALLS && run->truncated > 0)
        log_warning("%zu programs lose their last calls: a pass holds %zu tokens", run->truncated,
                    run->device->training_tokens);
    if (run->form == FORM_CALLS)
        log_info("read %zu programs of %zu tokens, call by call", run->programs, r.tokens);
    else
        log_write(run->truncated > 0 ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                  "read %zu programs of %zu tokens; %zu were cut to %zu", run->programs, r.tokens,
                  run->truncated, *max_tokens);
    return true;
}

bool run_add_windows(struct run *run, const struct input *input, const struct reader_item *item,
                     struct error *err)
{
    bool ok = true;

    (void)item;
    for (size_t i = 0; ok && i < input->window_count; i++)
        ok = dataset_add_windows(&run->dataset, &input->windows[i], 1, 0, err);
    return ok;
}

/* A label is the whole program's, so its calls go through the encoder in one pass. */
static bool add_labelled(struct run *run, const struct input *input, const struct reader_item *item,
                         struct error *err)
{
    size_t label = 0, count = 0, room = run->device->training_tokens;

    while (count < input->window_count && input->windows[count].count <= room)
        room -= input->windows[count++].count;
    run->truncated += count < input->window_count;
    return labels_read(&run->labels, &label, item, err) &&
           dataset_add_windows(&run->dataset, input->windows, count, label, err);
}

bool run_read_labelled(struct run *run, struct error *err)
{
    const struct model *model = run->job.model;
    const char *names[HEAD_MOST_CLASSES];

    if (!run_read(run, model->tokenizer, model->config.max_tokens, add_labelled, err))
        return false;
    labels_sort(&run->labels, &run->dataset);
    /* Programs count as the same if the model reads the same tokens of them. */
    for (size_t i = 0; i < run->dataset.examples.count; i++) {
        const struct example *example = &run->dataset.examples.list[i];

        if (!label_tally_add(&run->tally, example->hash, example->label, err))
            return false;
    }
    for (size_t i = 0; i < run->labels.count; i++)
        names[i] = run->labels.list[i].name;
    return label_tally_log(&run->tally, names, run->labels.count, err);
}

json_t *run_label_names(const struct run *run)
{
    json_t *names = json_array();

    for (size_t i = 0; i < run->labels.count; i++)
        json_append(&names, json_string(run->labels.list[i].name));
    return names;
}

static bool add_reach(struct run *run, const struct input *input, const struct reader_item *item,
                      struct error *err)
{
    return reach_examples_add(run->reach, input, item, err);
}

bool run_read_reach(struct run *run, struct reach_examples *examples, bool with_vectors,
                    struct error *err)
{
    const struct model *model = run->job.model;

    run->form = FORM_CALLS;
    run->reach = examples;
    examples->set = reach_set_new(with_vectors ? model->config.hidden : 0, err);
    return examples->set &&
           run_read(run, model->tokenizer, model->config.max_tokens, add_reach, err) &&
           reach_examples_finish(examples, err);
}

bool run_encode_calls(struct run *run, struct reach_set *set, struct error *err)
{
    if (reach_set_unencoded_count(set) == 0)
        return true;
    log_info("encoding %zu distinct calls", reach_set_unencoded_count(set));
    run->base = encoder_new(run->device, run->job.model, err);
    return run->base &&
           reach_set_encode(set, run->base, run_progress(run, "encoding: ", "calls"), err);
}

bool run_file_holds(const char *path, const struct buffer *bytes)
{
    struct buffer found = {0};
    struct error ignored;
    bool same = file_read(path, bytes->size, &found, &ignored) && found.size == bytes->size &&
                memcmp(found.data, bytes->data, bytes->size) == 0;

    buffer_release(&found);
    return same;
}
