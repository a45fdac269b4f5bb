#include "command.h"
#include "inputs.h"
#include "interrupt.h"
#include "output_lock.h"
#include "syzencoder/base/clock.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/formats/reader.h"
#include "syzencoder/syz/form.h"
#include "syzencoder/tokenizer/trainer.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT_SECONDS      3
#define MAX_CHECKPOINT_SIZE (8 * MIB)

static struct settings {
    char *folder;
    struct bpe_trainer_settings trainer;
    int split; /* -1 without the flag */
    enum form form;
    double checkpoint_seconds;
    bool canonical, overwrite;
} settings;

static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, offsetof(struct settings, folder), "DIR",
     .help = "The folder to write tokenizer.json in. Required.", .letter = 'o', .flag_only = true},
    {"vocabulary", OPTION_COUNT, offsetof(struct settings, trainer.vocabulary), "N", "8192",
     "How many tokens, with the 20 special ones and the 256 bytes. Few programs may give fewer.",
     BPE_SMALLEST_VOCABULARY, BPE_LARGEST_VOCABULARY, .flag_only = true},
    {"min-frequency", OPTION_COUNT, offsetof(struct settings, trainer.min_frequency), "N", "2",
     "How often a pair must occur to become a token.", .minimum = 1, .flag_only = true},
    {"split", OPTION_CHOICE, offsetof(struct settings, split), "RULE",
     .help = "Where tokens must end. Without it, arguments for the form calls-1, and else calls.",
     .choices = bpe_split_names, .flag_only = true, .optional = true},
    {"form", OPTION_CHOICE, offsetof(struct settings, form), "FORM", "text",
     "The form of the programs to learn from. A model of coverage reads calls-1.",
     .choices = form_names, .flag_only = true},
    {"canonical", OPTION_SWITCH, offsetof(struct settings, canonical),
     .help = "The same as --form canonical-1.", .flag_only = true},
    {"checkpoint-seconds", OPTION_REAL, offsetof(struct settings, checkpoint_seconds), "SECONDS",
     "5", "The time between checkpoints.", .flag_only = true},
    {"overwrite", OPTION_SWITCH, offsetof(struct settings, overwrite),
     .help = "Discard a checkpoint that does not fit, and replace even the tokenizer of a model.",
     .flag_only = true},
    {0},
};

struct tokenizer_run {
    struct bpe_trainer *trainer;
    const atomic_bool *interrupted;
    struct output_lock lock;
    json_t *calls_seen; /* a set */
    char *tokenizer_path, *checkpoint_path, *weights_path;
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
    return !settings.overwrite && exists(run->weights_path) && exists(run->tokenizer_path);
}

/* A kill in the middle of a write leaves a staged file. */
static void sweep_folder(void)
{
    DIR *folder = opendir(settings.folder);

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (strstr(entry->d_name, "tokenizer."))
            file_sweep(dirfd(folder), entry->d_name);
    }
    closedir(folder);
}

static bool prepare_folder(struct tokenizer_run *run, struct error *err)
{
    run->tokenizer_path = memory_format(err, "%s/tokenizer.json", settings.folder);
    /* Hidden, so that it is not read as a program if the folder is an input. */
    run->checkpoint_path = memory_format(err, "%s/.tokenizer.checkpoint", settings.folder);
    run->weights_path = memory_format(err, "%s/model.safetensors", settings.folder);
    if (!run->tokenizer_path || !run->checkpoint_path || !run->weights_path ||
        !file_make_folders(settings.folder, err) ||
        !output_lock_folder(&run->lock, settings.folder, err))
        return false;
    sweep_folder();

    /* Finds out now, and not after the work, whether the result can be written. */
    struct staged_file trial;
    bool writable = file_stage(&trial, run->checkpoint_path, "", 0, err);
    file_unstage(&trial);
    if (writable && must_keep_tokenizer(run))
        log_warning("%s belongs to a model: without --overwrite, this run can only confirm it",
                    run->tokenizer_path);
    return writable;
}

/* Mutants repeat their parent's calls, whose random numbers would then earn tokens of their own. */
static bool add_new_calls(struct tokenizer_run *run, char *lines, size_t size, struct error *err)
{
    for (char *line = lines, *end; line < lines + size; line = end + 1) {
        end = memchr(line, '\n', (size_t)(lines + size - line));
        *end = '\0';
        if (json_object_get(run->calls_seen, line))
            continue;
        if (json_object_set_new_nocheck(run->calls_seen, line, json_null()) != 0)
            return error_no_memory(err);
        if (!bpe_trainer_add(run->trainer, line, (size_t)(end - line), err))
            return false;
    }
    return true;
}

static bool add_program(void *context, const struct reader_item *item, struct error *err)
{
    struct tokenizer_run *run = context;
    struct buffer text = {0};
    bool ok =
        form_append(&text, settings.form, item->text, item->size, err) &&
        (settings.form == FORM_CALLS ? add_new_calls(run, text.data, text.size, err)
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

    if (!exists(run->checkpoint_path))
        return true;

    bool ok = file_read(run->checkpoint_path, MAX_CHECKPOINT_SIZE, &saved, err) &&
              bpe_trainer_restore(run->trainer, saved.data, saved.size, err);
    buffer_release(&saved);
    if (ok)
        log_info("resuming at %zu tokens", bpe_trainer_size(run->trainer));
    else if (settings.overwrite || strcmp(err->param, "inputs") == 0)
        log_info("starting afresh despite %s: %s", run->checkpoint_path, err->message);
    else
        return error_prefix(err, "cannot resume from %s (--overwrite starts afresh)",
                            run->checkpoint_path);
    return true;
}

static bool save_checkpoint(const struct tokenizer_run *run, struct error *err)
{
    struct buffer saved = {0};
    bool ok = bpe_trainer_save(run->trainer, &saved, err) &&
              file_replace(run->checkpoint_path, saved.data, saved.size, err);

    buffer_release(&saved);
    return ok;
}

static bool learn(struct tokenizer_run *run, struct error *err)
{
    double saved_at = clock_seconds();

    while (!bpe_trainer_is_finished(run->trainer)) {
        if (*run->interrupted)
            return save_checkpoint(run, err) &&
                   error_set(err, ERROR_CANCELLED,
                             "interrupted at %zu tokens; the same command goes on from there",
                             bpe_trainer_size(run->trainer));
        if (!bpe_trainer_merge(run->trainer, err) ||
            (is_due(&saved_at, settings.checkpoint_seconds) && !save_checkpoint(run, err)))
            return false;
        if (is_due(&run->reported_at, REPORT_SECONDS))
            log_info("learnt %zu of %zu tokens", bpe_trainer_size(run->trainer),
                     settings.trainer.vocabulary);
    }
    return true;
}

static bool confirm_tokenizer(const char *path, const struct buffer *result, struct error *err)
{
    struct buffer present = {0};
    bool was_read = file_read(path, result->size, &present, err);
    bool same = was_read && present.size == result->size &&
                memcmp(present.data, result->data, result->size) == 0;

    buffer_release(&present);
    if (!was_read && err->kind != ERROR_TOO_LARGE)
        return false;
    return same || error_set(err, ERROR_INVALID,
                             "the result differs from %s, which the model beside it needs: choose "
                             "another folder, or give --overwrite",
                             path);
}

static bool remove_checkpoint(const struct tokenizer_run *run, struct error *err)
{
    return !exists(run->checkpoint_path) || file_remove(run->checkpoint_path, err);
}

static bool publish(const struct tokenizer_run *run, struct error *err)
{
    struct buffer result = {0};
    bool ok = bpe_trainer_write(run->trainer, &result, err);

    if (must_keep_tokenizer(run))
        ok = ok && remove_checkpoint(run, err) &&
             confirm_tokenizer(run->tokenizer_path, &result, err);
    else
        ok = ok && file_replace(run->tokenizer_path, result.data, result.size, err) &&
             remove_checkpoint(run, err);
    buffer_release(&result);
    return ok;
}

static void summarize(const struct tokenizer_run *run)
{
    size_t size = bpe_trainer_size(run->trainer);

    if (size < settings.trainer.vocabulary)
        log_info("stopped short of %zu tokens: no pair is left with a frequency of %zu",
                 settings.trainer.vocabulary, settings.trainer.min_frequency);
    log_info("%s has %zu tokens, learnt from %zu program%s (%.1f MB) in %.1f s",
             run->tokenizer_path, size, run->programs, run->programs == 1 ? "" : "s",
             (double)run->bytes / 1e6, clock_seconds() - run->started_at);
}

static bool settle_flags(struct error *err)
{
    if (!settings.folder)
        return error_set(err, ERROR_INVALID, "--output DIR is required");
    if (settings.canonical && settings.form == FORM_TEXT)
        settings.form = FORM_CANONICAL;
    if (settings.split < 0)
        settings.split = settings.form == FORM_CALLS ? BPE_SPLIT_ARGUMENTS : BPE_SPLIT_CALLS;
    settings.trainer.split = (enum bpe_split)settings.split;
    settings.trainer.form = settings.form == FORM_TEXT ? NULL : form_names[settings.form];
    return true;
}

static enum outcome train_tokenizer(struct operands inputs, struct error *err)
{
    if (!settle_flags(err))
        return OUTCOME_MISUSED;

    struct tokenizer_run run = {
        .trainer = bpe_trainer_new(&settings.trainer, err),
        .interrupted = interrupt_watch(),
        .calls_seen = json_object(),
        .started_at = clock_seconds(),
        .reported_at = clock_seconds(),
    };
    interrupt_break_reads();

    bool ok = run.trainer && prepare_folder(&run, err) &&
              reader_visit(inputs.values, inputs.count, &inputs_filter, add_program, &run,
                           run.interrupted, err) &&
              resume(&run, err) && bpe_trainer_start(run.trainer, err) && learn(&run, err) &&
              publish(&run, err);
    if (ok)
        summarize(&run);
    bpe_trainer_free(run.trainer);
    output_unlock(&run.lock);
    json_decref(run.calls_seen);
    free(run.tokenizer_path);
    free(run.checkpoint_path);
    free(run.weights_path);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

const struct command train_tokenizer_command = {
    .name = "train-tokenizer",
    .operands = "INPUT... -o DIR",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Learn a tokenizer from programs",
    .details = "Learns a byte-level BPE tokenizer and writes DIR/tokenizer.json. An INPUT is\n"
               "whatever 'syzencoder tokenize' reads, and a bad program stops the run. There is\n"
               "no seed: the same programs and flags always give the same file.\n"
               "\n"
               "The split 'calls' sets apart results, call names, addresses and pieces of blobs,\n"
               "and lets other arguments merge freely. 'digits' sets apart every digit, as\n"
               "SyzTokenizer does, and so needs more tokens for a program. 'arguments' sets\n"
               "apart each value with the punctuation around it.\n"
               "\n"
               "After Ctrl-C or a kill, the same command reads the programs again and goes on\n"
               "from the last checkpoint.\n",
    .options = {{"Flags", specs, &settings}, INPUTS_GROUP},
    .run = train_tokenizer,
};
