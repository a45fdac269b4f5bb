/*
 * Where results go. Each is one line and, if the output is a .npy file, one row of it; the lines
 * are then in OUT.ids.jsonl. A regular file has a journal beside it, so that a later run goes on
 * after the last result that is whole, however the earlier one ended.
 */
#pragma once

#include "journal.h"

#include "syzencoder/base/buffer.h"

#define OUTPUT_IDS_SUFFIX ".ids.jsonl"

enum output_part { OUTPUT_ROWS, OUTPUT_LINES, OUTPUT_JOURNAL, OUTPUT_PARTS };

struct output_file {
    char *path; /* NULL if the output lacks this part */
    FILE *file; /* for reading; writes go straight to its descriptor */
};

/* A zeroed struct is closed. */
struct output {
    struct output_file parts[OUTPUT_PARTS];
    size_t width; /* of a row */
    size_t count; /* of results, earlier runs' included */
    struct journal_set saved;
};

struct output_options {
    const char *path; /* NULL or "-" for standard output */
    json_t *settings; /* all that decides the results */
    size_t width;
    bool overwrite;
};

static inline bool output_has(const struct output *output, enum output_part part)
{
    return output->parts[part].path != NULL;
}

bool output_is_standard(const char *path);

/* Release the output after a failure too. */
bool output_open(struct output *output, const struct output_options *options, struct error *err);

/* `line` ends with LF. `row` is ignored unless the output has rows. */
bool output_write(struct output *output, struct journal_key key, const struct buffer *line,
                  const float *row, struct error *err);

/* Makes what was written survive a power cut. */
bool output_flush(struct output *output, struct error *err);

void output_release(struct output *output);
