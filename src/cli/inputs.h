/* What every command that reads programs shares: which files of a folder it takes. */
#pragma once

#include "syzencoder/formats/walk.h"

extern struct walk_filter inputs_filter;
extern const struct option_spec inputs_options[];

/* clang-format off */
#define INPUTS_GROUP {"Folders", inputs_options, &inputs_filter}
/* clang-format on */

/* For a command's help. */
#define INPUTS_HELP                                                                                \
    "An INPUT is a program, a folder, a manager's crashes folder, a corpus.db, an\n"               \
    "execution log, or JSON Lines or CSV with \"program\" and perhaps \"id\". A file may\n"        \
    "be packed with gzip, xz or zstd, and - is standard input. A running manager's\n"              \
    "http:// address stands for its corpus.\n"
