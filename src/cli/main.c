#include "command.h"
#include "interrupt.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/terminal.h"

#include <string.h>

static const struct command *const commands[] = {
    &tokenize_command,    &embed_command,           &classify_command,
    &attribute_command,   &coverage_command,        &similar_command,
    &cluster_command,     &targets_command,         &select_command,
    &focus_command,       &train_tokenizer_command, &pretrain_command,
    &finetune_command,    &evaluate_command,        &submit_command,
    &classifiers_command, &delete_command,          &pull_command,
    &ping_command,
};

static struct general_settings {
    int log_level;
    bool help;
} general;

static const struct option_spec general_specs[] = {
    {"log-level", OPTION_CHOICE, offsetof(struct general_settings, log_level), "LEVEL", "info",
     "Log this much.", .choices = log_level_names},
    {"help", OPTION_SWITCH, offsetof(struct general_settings, help), .help = "Print this help.",
     .letter = 'h', .flag_only = true},
    {0},
};

static void print_overview(FILE *out)
{
    fputs("Usage: syzencoder COMMAND [FLAG]... [ARGUMENT]...\n"
          "       syzencoder --help | --version\n"
          "\n"
          "Works with BERT models of syzkaller programs. syzencoderd serves them over HTTP.\n"
          "\n"
          "Commands:\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-17s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n"
          "'syzencoder COMMAND --help' explains a command. The exit status is 0 for\n"
          "success, 1 for failure and 2 for a mistake in the command line.\n",
          out);
}

static const struct command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    }
    return NULL;
}

static bool check_operands(const struct command *command, struct operands operands,
                           struct error *err)
{
    if (operands.count < command->fewest_operands)
        return error_set(err, ERROR_INVALID, "expected %s", command->operands);
    if (operands.count > command->most_operands)
        return error_set(err, ERROR_INVALID, "unexpected argument '%s'",
                         operands.values[command->most_operands]);
    return true;
}

static enum outcome parse_and_run(const struct command *command, const struct option_group *groups,
                                  int argc, char **argv, struct error *err)
{
    struct operands operands;

    if (!options_parse(groups, argc, argv, &operands, err))
        return OUTCOME_MISUSED;
    if (general.help) {
        printf("Usage: syzencoder %s [FLAG]...%s%s\n\n%s", command->name,
               *command->operands ? " " : "", command->operands, command->details);
        options_print_help(stdout, groups);
        return OUTCOME_DONE;
    }
    log_set_level(general.log_level);
    return check_operands(command, operands, err) ? command->run(operands, err) : OUTCOME_MISUSED;
}

static enum outcome run_command(const struct command *command, int argc, char **argv,
                                struct error *err)
{
    struct option_group groups[COMMAND_MOST_GROUPS + 2] = {0};
    size_t count = 0;

    for (; count < COMMAND_MOST_GROUPS && command->options[count].specs; count++)
        groups[count] = command->options[count];
    groups[count] = (struct option_group){"General", general_specs, &general};

    enum outcome outcome = parse_and_run(command, groups, argc, argv, err);
    options_release(groups);
    return outcome;
}

static enum outcome run_without_command(const char *word, struct error *err)
{
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0) {
        print_overview(stdout);
    } else if (strcmp(word, "--version") == 0) {
        puts("syzencoder " PACKAGE_VERSION);
    } else {
        error_set(err, ERROR_INVALID, "'%s' is not a command", word);
        return OUTCOME_MISUSED;
    }
    return OUTCOME_DONE;
}

static void report_failure(const struct command *command, enum outcome outcome, struct error *err)
{
    const char *space = command ? " " : "";
    const char *name = command ? command->name : "";

    log_hide_passwords(err->message);

    int size = (int)terminal_make_safe(err->message, strlen(err->message));
    fprintf(stderr, "syzencoder%s%s: %.*s\n", space, name, size, err->message);
    if (outcome == OUTCOME_MISUSED)
        fprintf(stderr, "See 'syzencoder%s%s --help'.\n", space, name);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc < 2) {
        print_overview(stderr);
        return OUTCOME_MISUSED;
    }

    const struct command *command = find_command(argv[1]);
    enum outcome outcome = command ? run_command(command, argc - 1, argv + 1, &err)
                                   : run_without_command(argv[1], &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && outcome == OUTCOME_DONE) {
        error_from_errno(&err, "cannot write the output");
        outcome = OUTCOME_FAILED;
    }
    if (outcome != OUTCOME_DONE)
        report_failure(command, outcome, &err);
    interrupt_pass_on();
    return (int)outcome;
}
