#include "steering.h"

#include "results.h"

#include <limits.h>
#include <stdlib.h>

struct steering_settings steering_settings;

const struct option_spec steering_options[] = {
    {"for", OPTION_LIST, offsetof(struct steering_settings, wanted), "WHAT",
     .help = "Aim at this function, FILE:FUNCTION, FILE:LINE, source file, folder, glob, patch or "
             "crash. The flag may be repeated.",
     .flag_only = true},
    {"coverage", OPTION_LIST, offsetof(struct steering_settings, known), "KNOWN",
     .help = "Learn from the coverage of these programs, which are not chosen. The flag may be "
             "repeated.",
     .flag_only = true},
    {"top", OPTION_COUNT, offsetof(struct steering_settings, top), "N",
     .help = "Choose at most N programs. The default is 10 for each target.", .minimum = 1,
     .maximum = 1e9, .letter = 'k', .flag_only = true},
    {0},
};

static struct operands operands_of(const struct option_list *list)
{
    return (struct operands){list->values, .count = list->count};
}

/* Whether one of the paths is `path` itself, or a folder above it. Both must exist. */
static bool lies_in(const char *path, struct operands folders)
{
    char inner[PATH_MAX], outer[PATH_MAX];

    for (size_t i = 0; realpath(path, inner) && i < folders.count; i++) {
        size_t size = realpath(folders.values[i], outer) ? strlen(outer) : 0;

        if (size > 0 && strncmp(inner, outer, size) == 0 && (!inner[size] || inner[size] == '/'))
            return true;
    }
    return false;
}

bool steering_check_output(const char *path, struct operands inputs, struct error *err)
{
    return !path ||
           !(lies_in(path, inputs) || lies_in(path, operands_of(&steering_settings.known)) ||
             lies_in(path, operands_of(&steering_settings.wanted))) ||
           error_set(err, ERROR_INVALID, "%s is both an input and the output", path);
}

bool steering_may_write(const char *path, struct operands inputs, struct error *err)
{
    return steering_check_output(path, inputs, err) && session_check_inputs(path, inputs, err) &&
           results_may_replace(path, err);
}

bool steering_select(struct selection *selection, struct operands inputs, struct error *err)
{
    selection->top = steering_settings.top;
    return selection_make(selection, operands_of(&steering_settings.wanted),
                          operands_of(&steering_settings.known), inputs, err);
}
