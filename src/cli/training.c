#include "training.h"

#include "interrupt.h"
#include "syzencoder/base/json.h"

#include <signal.h>

struct training_flags training_flags;

static struct output_lock lock;
static struct service *service;

const struct option_spec training_run_options[] = {
    {"max-tokens", OPTION_COUNT, TRAINING_FIELD(max_tokens), "N",
     .help = "Read up to N tokens of a program. The default is the model's or classifier's length.",
     .maximum = 1 << 17, .flag_only = true},
    {"seed", OPTION_COUNT, HYPERPARAMETER(seed), "N", "0", "Seed all that is random.",
     .flag_only = true},
    SERVICE_THREADS_OPTION(TRAINING_FIELD(device.cpu.threads)),
    SERVICE_KERNELS_OPTION(TRAINING_FIELD(device.cpu.kernels)),
    SERVICE_PRODUCTS_OPTION(TRAINING_FIELD(device.cpu.products)),
    {0},
};

const struct option_spec training_hyperparameter_options[] = {
    {"steps", OPTION_COUNT, HYPERPARAMETER(steps), "N",
     .help = "Take N steps, in place of --epochs.", .maximum = 1e12, .flag_only = true},
    {"batch", OPTION_COUNT, HYPERPARAMETER(batch), "N", .help = "Put N programs in a step.",
     .maximum = 1e9, .flag_only = true},
    {"learning-rate", OPTION_REAL, HYPERPARAMETER(learning_rate), "RATE",
     .help = "Set the peak learning rate. The default suits the model.", .maximum = 10,
     .flag_only = true},
    {"warmup", OPTION_REAL, HYPERPARAMETER(warmup), "SHARE", "0.05",
     "Raise the learning rate over this share of the steps.", .maximum = 1, .flag_only = true},
    {"weight-decay", OPTION_REAL, HYPERPARAMETER(weight_decay), "RATE", "0.01",
     "Set AdamW's weight decay.", .maximum = 10, .flag_only = true},
    {"clip", OPTION_REAL, HYPERPARAMETER(clip), "LENGTH", "1",
     "Clip gradients to this length, or never with 0.", .flag_only = true},
    {"no-dropout", OPTION_SWITCH, HYPERPARAMETER(no_dropout),
     .help = "Ignore the dropout in the model's config.", .flag_only = true},
    {"validation", OPTION_REAL, HYPERPARAMETER(validation), "SHARE", "0.1",
     "Hold out this share of the programs, to choose the best weights.", .maximum = 0.5,
     .flag_only = true},
    {"validate-every", OPTION_COUNT, HYPERPARAMETER(validate_every), "N",
     .help = "Validate every N steps.", .maximum = 1e12, .flag_only = true},
    {0},
};

bool training_open(struct operands inputs, const char *usual_model, bool output_is_folder,
                   struct error *err)
{
    struct training_job *job = &training_flags.job;
    struct service_settings *choice = &training_flags.service;

    job->inputs =
        (struct training_inputs){inputs.values, inputs.count, &inputs_filter, interrupt_watch()};
    /* A log that nobody reads any more must not end hours of work. */
    signal(SIGPIPE, SIG_IGN);
    if (job->output &&
        !(output_is_folder ? output_lock_folder : output_lock_file)(&lock, job->output, err))
        return false;
    if (choice->model || usual_model) {
        if (model_choose_or(choice, job->classifier, NULL, usual_model, err))
            service = service_open(choice, job->inputs.stop, err);
        if (!service)
            return false;
        job->model = service->model;
    }
    interrupt_break_reads();
    return true;
}

enum outcome training_close(json_t *report, struct error *err)
{
    struct buffer text = {0};
    bool ok = report != NULL, empty = json_is_null(report);

    service_free(service);
    output_unlock(&lock);
    json_write(&text, report);
    ok = ok && buffer_check(&text, err);
    if (ok && !empty)
        puts(text.data);
    buffer_release(&text);
    return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}
