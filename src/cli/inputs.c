#include "inputs.h"

struct walk_filter inputs_filter;

const struct option_spec inputs_options[] = {
    {"include", OPTION_LIST, offsetof(struct walk_filter, include), "GLOB",
     .help = "In folders, read only the matching files. This may be repeated.", .flag_only = true},
    {"exclude", OPTION_LIST, offsetof(struct walk_filter, exclude), "GLOB",
     .help = "In folders, pass over matching files and folders. This may be repeated.",
     .flag_only = true},
    {"crash-logs", OPTION_SWITCH, offsetof(struct walk_filter, crash_logs),
     .help = "In a manager's crashes folder, read the execution logs too.", .flag_only = true},
    {0},
};
