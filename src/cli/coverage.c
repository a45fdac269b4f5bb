#include "results.h"

#include <string.h>

static struct settings {
    struct option_list functions;
} settings;

static const struct option_spec top_specs[] = {
    {"top", OPTION_COUNT, SESSION_FIELD(query.top), "N",
     .help = "List the N likeliest functions. The default is 20, or all that --functions names.",
     .minimum = 1, .maximum = 1e9, .letter = 'k', .flag_only = true},
    SESSION_OVERFLOW_OPTION,
    {0},
};

static const struct option_spec function_specs[] = {
    {"functions", OPTION_LIST, offsetof(struct settings, functions), "F[,F...]",
     .help = "List only these kernel functions. This may be repeated.", .flag_only = true},
    {0},
};

static bool choose_functions(struct session *session, struct function_choice *choice,
                             struct error *err)
{
    for (size_t i = 0; i < settings.functions.count; i++) {
        for (char *rest = settings.functions.values[i], *name; (name = strsep(&rest, ","));) {
            if (!service_choose_function(session->service, choice,
                                         (struct text){name, strlen(name)}, err))
                return false;
        }
    }
    return true;
}

/* A journal has no room for thousands of names, and it names the model that the rows are of. */
static json_t *describe_choice(const struct service *service, const struct function_choice *choice)
{
    char hex[DIGEST_HEX_SIZE];

    if (choice->count == 0)
        return json_null();

    struct digest digest = digest_of(choice->has, service->coverage.head.count);
    digest_to_hex(hex, &digest);
    return json_string(hex);
}

static bool save_functions(struct session *session, struct operands inputs, struct error *err)
{
    struct function_choice choice = {0};
    bool ok = choose_functions(session, &choice, err);
    size_t usual = choice.count > 0 ? choice.count : QUERY_USUAL_TOP;
    size_t top = session->options.top > 0 ? session->options.top : usual;

    session->bad_options = !ok && err->kind == ERROR_INVALID;
    session->options.functions = choice.count > 0 ? &choice : NULL;
    ok = ok && results_save(session, inputs,
                            json_pack("{sI so}", "top", (json_int_t)top, "functions",
                                      describe_choice(session->service, &choice)),
                            err);
    session->options.functions = NULL;
    function_choice_release(&choice);
    return ok;
}

static enum outcome coverage(struct operands operands, struct error *err)
{
    const char *resumed = session_settings.overwrite ? NULL : session_output_path();

    if (!model_choose_or(&session_settings.service, NULL, resumed, "scout", err))
        return OUTCOME_FAILED;
    return session_run(QUERY_COVERAGE, save_functions, operands, err);
}

const struct command coverage_command = {
    .name = "coverage",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Predict the kernel functions that programs reach",
    .details = "Prints a JSON line for each program: its id, and what /v1/coverage answers. That\n"
               "is a list of functions with their probabilities, the likeliest first. The model\n"
               "must have a coverage head, and the default is scout.\n" SESSION_RESUME_HELP
               "\n" SESSION_INPUT_HELP,
    .options = {{"Flags", top_specs, &session_settings},
                {"Functions", function_specs, &settings},
                SESSION_GROUPS},
    .run = coverage,
};
