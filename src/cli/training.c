#include "training.h"

#include "interrupt.h"
#include "syzencoder/base/json.h"

#include <signal.h>

struct training_settings training_settings;

const struct option_spec training_run_options[] = {
    {"max-tokens", OPTION_COUNT, TRAINING_FIELD(run.max_tokens), "N",
     .help =
         "Tokens to read of each program. Without it, as many as the model or classifier takes.",
     .maximum = 1 << 17, .flag_only = true},
    {"seed", OPTION_COUNT, TRAINING_FIELD(run.seed), "N", "0", "Decides all that is random.",
     .flag_only = true},
    SERVICE_THREADS_OPTION(TRAINING_FIELD(run.backend.threads)),
    SERVICE_KERNELS_OPTION(TRAINING_FIELD(run.backend.kernels)),
    SERVICE_PRODUCTS_OPTION(TRAINING_FIELD(run.backend.products)),
    {0},
};

const struct option_spec training_recipe_options[] = {
    {"steps", OPTION_COUNT, TRAINING_FIELD(recipe.steps), "N",
     .help = "Steps to take, in place of --epochs.", .maximum = 1e12, .flag_only = true},
    {"batch", OPTION_COUNT, TRAINING_FIELD(recipe.batch), "N",
     .help = "Programs in a step. Memory does not grow with it.", .maximum = 1e9,
     .flag_only = true},
    {"learning-rate", OPTION_REAL, TRAINING_FIELD(recipe.learning_rate), "RATE",
     .help = "The peak rate. Without it, one that suits the model.", .maximum = 10,
     .flag_only = true},
    {"warmup", OPTION_REAL, TRAINING_FIELD(recipe.warmup), "SHARE", "0.05",
     "The share of the steps in which the rate rises; then it falls along a cosine.", .maximum = 1,
     .flag_only = true},
    {"weight-decay", OPTION_REAL, TRAINING_FIELD(recipe.weight_decay), "RATE", "0.01",
     "AdamW's decay, of all but biases and norms.", .maximum = 10, .flag_only = true},
    {"clip", OPTION_REAL, TRAINING_FIELD(recipe.clip), "LENGTH", "1",
     "Gradients are scaled down to this length; 0 leaves them.", .flag_only = true},
    {"no-dropout", OPTION_SWITCH, TRAINING_FIELD(recipe.no_dropout),
     .help = "Ignore the dropout in the model's config.", .flag_only = true},
    {"validation", OPTION_REAL, TRAINING_FIELD(recipe.validation), "SHARE", "0.1",
     "The share of programs to hold out. With 0, the last weights are kept, not the best.",
     .maximum = 0.5, .flag_only = true},
    {"validate-every", OPTION_COUNT, TRAINING_FIELD(recipe.validate_every), "N",
     .help = "Steps between validations.", .maximum = 1e12, .flag_only = true},
    {0},
};

/* A report of null says that there was nothing to do. */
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

enum outcome training_run(training_work *work, bool with_model, struct operands inputs,
                          struct error *err)
{
    struct run *run = &training_settings.run;
    struct service *service = NULL;

    run->inputs = inputs.values;
    run->input_count = inputs.count;
    run->stop = interrupt_watch();
    /* A log that nobody reads any more must not end hours of work. */
    signal(SIGPIPE, SIG_IGN);
    if (with_model) {
        service = service_open(&training_settings.service, run->stop, err);
        if (!service)
            return OUTCOME_FAILED;
    }
    interrupt_break_reads();

    json_t *report = work(service, err);
    service_free(service);
    return report && print_report(report, err) ? OUTCOME_DONE : OUTCOME_FAILED;
}
