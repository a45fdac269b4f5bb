#include "syzencoder/steer/focus.h"
#include "results.h"
#include "steering.h"

#include <unistd.h>

static struct settings {
    char *manager_config;
    bool narrow_calls;
} settings;

static const struct option_spec specs[] = {
    {"manager-config", OPTION_TEXT, offsetof(struct settings, manager_config), "FILE",
     .help = "Also write DIR/manager.cfg, a copy of this configuration that runs the focus.",
     .flag_only = true},
    {"narrow-calls", OPTION_SWITCH, offsetof(struct settings, narrow_calls),
     .help = "In manager.cfg, enable only calls like those that reach the targets' files.",
     .flag_only = true},
    {0},
};

static bool check_outputs(const char *folder, struct operands inputs, struct error *err)
{
    struct operands config = {&settings.manager_config, .count = settings.manager_config != NULL};
    bool ok = true;

    for (size_t i = 0; ok && i < FOCUS_MANAGER_CONFIG + config.count; i++) {
        struct file_path path = focus_path(folder, i);

        ok = session_check_inputs(path.text, config, err) &&
             steering_may_write(path.text, inputs, err);
    }
    return ok;
}

static bool write_focus(struct session *session, struct operands inputs, struct error *err)
{
    struct manager_config config = {.narrows = settings.narrow_calls};
    struct manager_config *given = settings.manager_config ? &config : NULL;
    struct selection selection = {.ignores_common = true,
                                  .pool = {session, .is_for_manager = true, .config = given},
                                  .targets.files_suffice = true};
    struct ladder ladder = {0};
    struct buffer text = {0};
    bool ok = check_outputs(session->output, inputs, err) &&
              (!given || manager_config_read(given, settings.manager_config, err)) &&
              steering_select(&selection, inputs, err) && ladder_build(&ladder, &selection, err) &&
              focus_save(session->output, &selection, &ladder, given, err);

    session_print_to_standard_output();
    ok = ok && (!isatty(STDOUT_FILENO) ||
                (ladder_describe(&text, &ladder, &selection, err) && results_print(&text, err)));
    buffer_release(&text);
    ladder_release(&ladder);
    selection_release(&selection);
    manager_config_release(&config);
    return ok;
}

static enum outcome run(struct operands inputs, struct error *err)
{
    if (steering_settings.wanted.count == 0 || !session_output_path())
        error_set(err, ERROR_INVALID, "expected %s",
                  session_output_path() ? "--for WHAT" : "-o DIR");
    else if (settings.narrow_calls && !settings.manager_config)
        error_set(err, ERROR_INVALID, "--narrow-calls needs --manager-config");
    else
        return session_run_scout(write_focus, inputs, err);
    return OUTCOME_MISUSED;
}

const struct command focus_command = {
    .name = "focus",
    .operands = "INPUT...",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Write seeds and focus areas that steer a manager",
    .details = "Chooses seeds as select does, and writes them to DIR/corpus.db, where DIR is\n"
               "given by -o. DIR/focus.json has focus areas with steep weights: the targets,\n"
               "the functions that lead to them, and their files.\n"
               "\n" SESSION_INPUT_HELP,
    .options = {STEERING_GROUP, {"Flags", specs, &settings}, STEERING_GROUPS},
    .run = run,
};
