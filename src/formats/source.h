/* One open file, and the formats that read programs from it. */
#pragma once

#include "stream.h"

struct source;

/* Fills in the source's text and place and, if they are not the place, its id and record. */
typedef enum reader_status source_format(struct source *source, struct error *err);

struct log_header {
    size_t line_number;          /* 0 if there is none */
    size_t fault_call, fail_nth; /* the call that was made to fail, unless `fail_nth` is 0 */
};

/* A zeroed struct is closed. */
struct source {
    const char *path; /* for messages */
    struct stream stream;
    source_format *read; /* NULL once nothing is left */

    struct buffer text, place, id;
    json_t *record;
    struct raw_coverage coverage;
    struct buffer title; /* allocated only for a crash's file */

    struct log_header header; /* in a log, the one that began the next program */
    size_t programs_read;
    struct corpus *corpus;
    uint64_t user_version;
    struct csv_table *table;
};

/* For the formats. */
void source_forget_record(struct source *source);
void source_set_line(struct source *source, size_t number);
bool source_read_id(struct source *source, struct error *err); /* from its record */

bool corpus_is_start(const char *bytes, size_t size);
source_format corpus_read;
void corpus_free(struct corpus *corpus);

/* For a line that is neither a call nor a comment. */
bool execution_log_is_header(const char *line, size_t size);
source_format execution_log_read;

source_format json_lines_read;

enum csv_clue { CSV_CLUE_NONE, CSV_CLUE_HEADER, CSV_CLUE_NO_PROGRAM };

/* Whether a line is a table's header. Only the first may have a single cell, or lack "program". */
enum csv_clue csv_table_examine(const char *line, size_t size, bool is_first);
source_format csv_table_read;
void csv_table_free(struct csv_table *table);
