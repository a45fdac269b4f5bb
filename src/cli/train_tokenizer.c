#include "interrupt.h"
#include "training.h"

#include "syzencoder/base/file.h"

#define AT(member) offsetof(struct settings, member)

static struct settings {
    struct tokenizer_job job;
    int split; /* -1 without the flag */
    bool canonical;
} settings;

static const struct option_spec specs[] = {
    {"output", OPTION_TEXT, AT(job.folder), "DIR", .help = "Write tokenizer.json to this folder.",
     .letter = 'o', .flag_only = true},
    {"vocabulary", OPTION_COUNT, AT(job.trainer.vocabulary), "N", "8192",
     "Learn up to N tokens in all.", BPE_SMALLEST_VOCABULARY, BPE_LARGEST_VOCABULARY,
     .flag_only = true},
    {"min-frequency", OPTION_COUNT, AT(job.trainer.min_frequency), "N", "2",
     "Merge only pairs that occur N times.", .minimum = 1, .flag_only = true},
    {"split", OPTION_CHOICE, AT(split), "RULE",
     .help =
         "Choose where tokens must end. The default is calls, or arguments for the form calls-1.",
     .choices = bpe_split_names, .flag_only = true, .optional = true},
    {"form", OPTION_CHOICE, AT(job.form), "FORM", "text", "Learn from this form of the programs.",
     .choices = form_names, .flag_only = true},
    {"canonical", OPTION_SWITCH, AT(canonical), .help = "Learn from the form canonical-1.",
     .flag_only = true},
    {"checkpoint-seconds", OPTION_REAL, AT(job.checkpoint_seconds), "SECONDS", "5",
     "Save a checkpoint this often.", .flag_only = true},
    {"overwrite", OPTION_SWITCH, AT(job.overwrite),
     .help = "Discard a checkpoint that does not fit, and replace even the tokenizer of a model.",
     .flag_only = true},
    {0},
};

static enum outcome run(struct operands inputs, struct error *err)
{
    struct tokenizer_job *job = &settings.job;
    struct output_lock lock = {0};

    if (!job->folder) {
        error_set(err, ERROR_INVALID, "--output DIR is required");
        return OUTCOME_MISUSED;
    }
    if (settings.canonical && job->form == FORM_TEXT)
        job->form = FORM_CANONICAL;
    if (settings.split < 0)
        settings.split = job->form == FORM_CALLS ? BPE_SPLIT_ARGUMENTS : BPE_SPLIT_CALLS;
    job->trainer.split = (enum bpe_split)settings.split;
    job->trainer.form = job->form == FORM_TEXT ? NULL : form_names[job->form];
    job->inputs =
        (struct training_inputs){inputs.values, inputs.count, &inputs_filter, interrupt_watch()};
    interrupt_break_reads();

    bool ok = file_make_folders(job->folder, err) && output_lock_folder(&lock, job->folder, err) &&
              train_tokenizer(job, err);
    output_unlock(&lock);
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
    .run = run,
};
