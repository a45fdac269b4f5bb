#include "training.h"

static const struct option_spec specs[] = {
    {"classifier", OPTION_TEXT, TRAINING_FIELD(classifier), "FILE",
     .help = "The classifier to judge. Each program then needs a \"label\".", .flag_only = true},
    {"precision", OPTION_CHOICE, TRAINING_FIELD(service.device.precision), "TYPE", "f32",
     "The precision to run the encoder in.", .choices = precision_names},
    {0},
};

static json_t *work(const struct service *service, struct error *err)
{
    const struct training_settings *s = &training_settings;

    return evaluate(&s->run, service->model, s->classifier, s->service.device.precision, err);
}

static enum outcome run(struct operands inputs, struct error *err)
{
    return training_run(work, true, inputs, err);
}

const struct command evaluate_command = {
    .name = "evaluate",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Measure a model or a classifier",
    .details = "Prints a JSON object: the model's loss and perplexity on masked tokens, or a\n"
               "classifier's accuracy, macro_f1 and confusion_matrix, which has a row for each\n"
               "true label and a column for each predicted one.\n"
               "\n" TRAINING_INPUT_HELP,
    .options = {{"Flags", specs, &training_settings}, TRAINING_MODEL_GROUP, TRAINING_RUN_GROUP},
    .run = run,
};
