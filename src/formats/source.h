/* One open file or manager, and the formats that read programs from it. */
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
    struct manager *manager;
};

/* For the formats. */
void source_forget_record(struct source *source);
void source_forget_item(struct source *source); /* its place and id too */
void source_set_line(struct source *source, size_t number);
void source_set_key(struct source *source, const char *key, size_t size);
bool source_read_id(struct source *source, struct error *err); /* from its record */

bool corpus_is_start(const char *bytes, size_t size);
/* Reads the stream to its end. corpus_read() does that if it has not been done. */
bool corpus_index(struct source *source, size_t *programs, struct error *err);
source_format corpus_read;
void corpus_free(struct corpus *corpus);

/* For a line that is neither a call nor a comment. */
bool execution_log_is_header(const char *line, size_t size);
source_format execution_log_read;

source_format json_lines_read;

/* Sets the source's path, even if it fails, and its format. `lull` may be NULL. */
bool manager_open(struct source *source, const char *address, const struct manager_options *options,
                  const struct reader_lull *lull, struct error *err);
size_t manager_total(const struct manager *manager);
void manager_free(struct manager *manager);

enum csv_clue { CSV_CLUE_NONE, CSV_CLUE_HEADER, CSV_CLUE_NO_PROGRAM };

/* Whether a line is a table's header. Only the first may have a single cell, or lack "program". */
enum csv_clue csv_table_examine(const char *line, size_t size, bool is_first);
source_format csv_table_read;
void csv_table_free(struct csv_table *table);
