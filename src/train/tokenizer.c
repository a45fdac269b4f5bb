/* The job that learns a tokenizer. */
#include "run.h"

#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <string.h>
#include <unistd.h>

#define REPORT_SECONDS      3
#define MAX_CHECKPOINT_SIZE (8 * MIB)

struct tokenizer_run {
    const struct tokenizer_job *job;
    struct bpe_trainer *trainer;
    struct strings calls_seen;
    struct file_path result, checkpoint;
    size_t programs, bytes;
    double started_at, reported_at;
};

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* True at most once in `interval` seconds. */
static bool is_due(double *last_time, double interval)
{
    double now = clock_seconds();

    if (now - *last_time < interval)
        return false;
    *last_time = now;
    return true;
}

/* A model's weights mean nothing with other ids. */
static bool must_keep_tokenizer(const struct tokenizer_run *run)
{
    return !run->job->overwrite && exists(path_join(run->job->folder, MODEL_WEIGHTS).text) &&
           exists(run->result.text);
}

static bool prepare_folder(struct tokenizer_run *run, struct error *err)
{
    run->result = path_join(run->job->folder, "tokenizer.json");
    /* Hidden, so that it is not read as a program if the folder is an input. */
    run->checkpoint = path_join(run->job->folder, ".tokenizer.checkpoint");
    file_sweep_beside(run->result.text);
    file_sweep_beside(run->checkpoint.text);

    /* Finds out now, and not after the work, whether the result can be written. */
    struct staged_file trial;
    bool writable = file_stage(&trial, run->checkpoint.text, "", 0, err);
    file_unstage(&trial);
    if (writable && must_keep_tokenizer(run))
        log_warning("%s belongs to a model: without --overwrite, this run can only confirm it",
                    run->result.text);
    return writable;
}

/* Mutants repeat their parent's calls, whose random numbers would then earn tokens of their own. */
static bool add_new_calls(struct tokenizer_run *run, const char *lines, size_t size,
                          struct error *err)
{
    for (const char *line = lines, *end; line < lines + size; line = end + 1) {
        size_t known = run->calls_seen.index.count;
        uint32_t number;

        end = memchr(line, '\n', (size_t)(lines + size - line));
        if (!strings_add(&run->calls_seen, line, (size_t)(end - line), &number, err) ||
            (number == known && !bpe_trainer_add(run->trainer, line, (size_t)(end - line), err)))
            return false;
    }
    return true;
}

static bool add_program(void *context, const struct reader_item *item, struct error *err)
{
    struct tokenizer_run *run = context;
    struct buffer text = {0};
    bool ok =
        form_append(&text, run->job->form, item->text, item->size, err) &&
        (run->job->form == FORM_CALLS ? add_new_calls(run, text.data, text.size, err)
                                      : bpe_trainer_add(run->trainer, text.data, text.size, err));

    run->programs++;
    run->bytes += text.size;
    buffer_release(&text);
    if (is_due(&run->reported_at, REPORT_SECONDS))
        log_info("read %zu programs, %.1f MB", run->programs, (double)run->bytes / 1e6);
    return ok;
}

static bool resume(struct tokenizer_run *run, struct error *err)
{
    struct buffer saved = {0};

    if (!exists(run->checkpoint.text))
        return true;

    bool ok = file_read(run->checkpoint.text, MAX_CHECKPOINT_SIZE, &saved, err) &&
              bpe_trainer_restore(run->trainer, saved.data, saved.size, err);
    buffer_release(&saved);
    if (ok)
        log_info("resuming at %zu tokens", bpe_trainer_size(run->trainer));
    else if (run->job->overwrite || strcmp(err->param, "inputs") == 0)
        log_info("starting afresh despite %s: %s", run->checkpoint.text, err->message);
    else
        return error_prefix(err, "cannot resume from %s (--overwrite starts afresh)",
                            run->checkpoint.text);
    return true;
}

static bool save_checkpoint(const struct tokenizer_run *run, struct error *err)
{
    struct buffer saved = {0};
    bool ok = bpe_trainer_save(run->trainer, &saved, err) &&
              file_replace(run->checkpoint.text, saved.data, saved.size, err);

    buffer_release(&saved);
    return ok;
}

static bool learn(struct tokenizer_run *run, struct error *err)
{
    double saved_at = clock_seconds();

    while (!bpe_trainer_is_finished(run->trainer)) {
        if (*run->job->inputs.stop)
            return save_checkpoint(run, err) &&
                   error_set(err, ERROR_CANCELLED,
                             "interrupted at %zu tokens; the same command goes on from there",
                             bpe_trainer_size(run->trainer));
        if (!bpe_trainer_merge(run->trainer, err) ||
            (is_due(&saved_at, run->job->checkpoint_seconds) && !save_checkpoint(run, err)))
            return false;
        if (is_due(&run->reported_at, REPORT_SECONDS))
            log_info("learnt %zu of %zu tokens", bpe_trainer_size(run->trainer),
                     run->job->trainer.vocabulary);
    }
    return true;
}

static bool remove_checkpoint(const struct tokenizer_run *run, struct error *err)
{
    return !exists(run->checkpoint.text) || file_remove(run->checkpoint.text, err);
}

static bool publish(const struct tokenizer_run *run, struct error *err)
{
    struct buffer result = {0};
    bool ok = bpe_trainer_write(run->trainer, &result, err);

    if (must_keep_tokenizer(run))
        ok = ok && remove_checkpoint(run, err) &&
             (run_file_holds(run->result.text, &result) ||
              error_set(err, ERROR_INVALID,
                        "the result differs from %s, which the model beside it needs: choose "
                        "another folder, or give --overwrite",
                        run->result.text));
    else
        ok = ok && file_replace(run->result.text, result.data, result.size, err) &&
             remove_checkpoint(run, err);
    buffer_release(&result);
    return ok;
}

static void summarize(const struct tokenizer_run *run)
{
    size_t size = bpe_trainer_size(run->trainer);

    if (size < run->job->trainer.vocabulary)
        log_info("stopped short of %zu tokens: no pair is left with a frequency of %zu",
                 run->job->trainer.vocabulary, run->job->trainer.min_frequency);
    log_info("%s has %zu tokens, learnt from %zu program%s (%.1f MB) in %.1f s", run->result.text,
             size, run->programs, run->programs == 1 ? "" : "s", (double)run->bytes / 1e6,
             clock_seconds() - run->started_at);
}

bool train_tokenizer(const struct tokenizer_job *job, struct error *err)
{
    const struct training_inputs *in = &job->inputs;
    struct tokenizer_run run = {job, bpe_trainer_new(&job->trainer, err),
                                .started_at = clock_seconds(), .reported_at = clock_seconds()};
    bool ok = run.trainer && prepare_folder(&run, err) &&
              reader_visit(in->paths, in->count, in->filter, add_program, &run, in->stop, err) &&
              resume(&run, err) && bpe_trainer_start(run.trainer, err) && learn(&run, err) &&
              publish(&run, err);

    if (ok)
        summarize(&run);
    bpe_trainer_free(run.trainer);
    strings_release(&run.calls_seen);
    return ok;
}
