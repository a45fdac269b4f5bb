/* One open file, and the formats that read programs from it. */
#pragma once

#include "stream.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/syz/reader.h"

/* syzkaller's own bound on a program, and ours on a line. */
#define SOURCE_MAX_SIZE (16 * MIB)

struct source;
struct corpus;

/* Fills in the source's text and place and, if they are not the place, its id and record. */
typedef enum reader_status source_format(struct source *source, struct error *err);

/* A zeroed struct is closed. */
struct source {
    const char *path;
    int fd; /* the stream's */
    struct stream stream;
    enum encoding encoding;
    source_format *read; /* NULL once nothing is left */

    struct buffer text, place, id;
    json_t *record;

    struct buffer line;
    size_t line_number;
    size_t header_number; /* in a log, the line that began the next program, or 0 */
    size_t programs_read;
    struct corpus *corpus;
};

/* Takes `fd`. Close the source after a failure too. */
bool source_open(struct source *source, const char *path, int fd, struct error *err);
void source_close(struct source *source);

enum reader_status source_next(struct source *source, struct reader_item *item, struct error *err);

/* For the formats. After an end or a failure, the source is read no further. */
enum stream_line source_read_line(struct source *source, struct error *err);
void source_set_line(struct source *source, size_t number);

bool corpus_is_start(const char *bytes, size_t size);
source_format corpus_read;
void corpus_free(struct corpus *corpus);

/* For a line that is neither a call nor a comment. */
bool execution_log_is_header(const char *line, size_t size);
source_format execution_log_read;

source_format json_lines_read;
