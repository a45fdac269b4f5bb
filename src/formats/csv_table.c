/* A table with a column named "program", as data frames and spreadsheets save it. */
#include "source.h"

#include "syzencoder/base/json.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/syz/scanner.h"

#include <csv.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#define DELIMITERS     ",;\t|"
#define LONGEST_NUMBER 24

/* The columns that are read, as the members of a JSON line. All after the label are lists. */
enum { COLUMN_PROGRAM, COLUMN_ID, COLUMN_WEIGHT, COLUMN_LABEL, COLUMN_KINDS = 8 };
static const char *const column_names[COLUMN_KINDS] = {
    "program", "id", "weight", "label", "call_labels", "coverage", "functions", "call_functions"};

struct csv_row {
    struct buffer cells[COLUMN_KINDS];
    size_t count; /* of all its cells */
    size_t used;  /* that, less the empty ones at its end */
    size_t first_line;
    size_t size;
    bool ended;
};

struct csv_header {
    size_t columns[COLUMN_KINDS]; /* from 1; 0 if there is none */
    size_t count;
    const char *repeated; /* a name that two columns have */
};

struct csv_table {
    struct csv_parser parser;
    struct csv_header header;
    struct csv_header candidate; /* the row that is being read, taken as a header */
    struct csv_row row;
    size_t fed;   /* of the source's line; more than its size once its end is fed too */
    size_t lines; /* that were begun */
};

static struct span trimmed(const char *text, struct span span)
{
    span.start += utf8_mark_size(text + span.start, span_length(span));
    return trim_blanks(text, span);
}

static bool spells(const char *text, struct span span, const char *word)
{
    span = trimmed(text, span);
    return span_length(span) == strlen(word) &&
           strncasecmp(text + span.start, word, strlen(word)) == 0;
}

/* The end of the line or its first CR, which alone ends rows on an old Mac. */
static size_t row_end(const char *line, size_t start, size_t size)
{
    const char *found = memchr(line + start, '\r', size - start);

    return found ? (size_t)(found - line) : size;
}

static void note_name(void *cell, size_t size, void *data)
{
    struct csv_header *header = data;

    header->count++;
    for (size_t kind = 0; size > 0 && kind < COLUMN_KINDS; kind++) {
        if (!spells(cell, (struct span){0, size}, column_names[kind]))
            continue;
        if (header->columns[kind])
            header->repeated = column_names[kind];
        header->columns[kind] = header->count;
    }
}

static struct csv_header read_names(const char *row, size_t size, char delimiter)
{
    struct csv_header header = {0};
    struct csv_parser parser;
    size_t mark = utf8_mark_size(row, size);

    csv_init(&parser, 0);
    csv_set_delim(&parser, (unsigned char)delimiter);
    csv_parse(&parser, row + mark, size - mark, note_name, NULL, &header);
    csv_fini(&parser, note_name, NULL, &header);
    csv_free(&parser);
    return header;
}

/* The delimiter that gives the row a cell of this kind's name, and the most cells; or NUL. */
static char find_delimiter(const char *row, size_t size, size_t kind, size_t fewest_cells)
{
    char best = '\0';

    for (const char *delimiter = DELIMITERS; *delimiter && size <= 64 * KIB; delimiter++) {
        struct csv_header header = read_names(row, size, *delimiter);

        if (header.columns[kind] && header.count >= fewest_cells) {
            best = *delimiter;
            fewest_cells = header.count + 1;
        }
    }
    return best;
}

enum csv_clue csv_table_examine(const char *line, size_t size, bool is_first)
{
    enum csv_clue clue = CSV_CLUE_NONE;

    for (size_t start = 0, end; start < size; start = end + 1, is_first = false) {
        end = row_end(line, start, size);
        if (find_delimiter(line + start, end - start, COLUMN_PROGRAM, is_first ? 1 : 2))
            return CSV_CLUE_HEADER;
        if (is_first && find_delimiter(line + start, end - start, COLUMN_LABEL, 2))
            clue = CSV_CLUE_NO_PROGRAM;
    }
    return clue;
}

static void take_cell(void *cell, size_t size, void *data)
{
    struct csv_table *table = data;
    struct csv_row *row = &table->row;

    note_name(cell, size, &table->candidate);
    row->count++;
    if (size == 0 || spells(cell, (struct span){0, size}, ""))
        return;
    row->used = row->count;
    for (size_t kind = 0; kind < COLUMN_KINDS; kind++) {
        if (table->header.columns[kind] == row->count)
            buffer_append(&row->cells[kind], cell, size);
    }
}

static void end_row(int terminator, void *data)
{
    (void)terminator;
    ((struct csv_table *)data)->row.ended = true;
}

static void forget_row(struct csv_table *table)
{
    for (size_t kind = 0; kind < COLUMN_KINDS; kind++)
        buffer_release(&table->row.cells[kind]);
    table->row = (struct csv_row){0};
    table->candidate = (struct csv_header){0};
}

static bool refuse_quotes(struct csv_table *table, struct error *err)
{
    if (csv_error(&table->parser) != CSV_EPARSE)
        return error_no_memory(err);
    return error_set(err, ERROR_INVALID,
                     "a quote is out of place or never closed, so the rest of the CSV is not read: "
                     "put the whole cell in quotes, and double those within it");
}

static bool feed(struct csv_table *table, const char *bytes, size_t size, struct error *err)
{
    table->row.size += size;
    if (table->row.size > STREAM_MAX_SIZE)
        return stream_refuse_size("a row", err);
    return csv_parse(&table->parser, bytes, size, take_cell, end_row, table) == size ||
           refuse_quotes(table, err);
}

/* Feeds up to the next LF or lone CR, so that no more than one row ends. */
static bool feed_line(struct csv_table *table, const struct buffer *line, struct error *err)
{
    size_t start = table->fed, end = row_end(line->data, start, line->size);

    table->lines++;
    table->fed = end + 1 == line->size ? end + 2 : end + 1;
    if (table->row.size == 0 && table->header.count == 0) {
        char delimiter = find_delimiter(line->data + start, end - start, COLUMN_PROGRAM, 1);

        /* A title above the header need not be CSV. */
        if (!delimiter)
            return true;
        csv_set_delim(&table->parser, (unsigned char)delimiter);
    }
    if (table->row.size == 0) {
        start += utf8_mark_size(line->data + start, end - start);
        table->row.first_line = table->lines;
    }
    return feed(table, line->data + start, end - start, err) && feed(table, "\n", 1, err);
}

/* Unless the row has ended afterwards, the file has. */
static bool read_row(struct source *source, struct error *err)
{
    struct csv_table *table = source->table;

    forget_row(table);
    while (!table->row.ended) {
        if (table->fed > source->stream.line.size) {
            enum stream_line result = stream_read_line(&source->stream, err);

            if (result == STREAM_END)
                return csv_fini(&table->parser, NULL, NULL, NULL) == 0 || refuse_quotes(table, err);
            if (result != STREAM_LINE)
                return false;
            table->fed = 0;
        }
        if (!feed_line(table, &source->stream.line, err))
            return false;
    }
    return true;
}

/* Spreadsheets write 1 as 1.0, 1,00 or 1E+00. 007 is a name. NULL if it is no whole number. */
static json_t *whole_number(const char *text)
{
    static const char pattern[] = "?(-)@(0|[1-9]*([0-9]))?(.+([0-9])|,@(0|00))?([Ee]+0[0-9])";

    if (strlen(text) > LONGEST_NUMBER || fnmatch(pattern, text, FNM_EXTMATCH) != 0)
        return NULL;

    double number = strtod(text, NULL);
    return number == trunc(number) && fabs(number) < 0x1p53 ? json_integer((json_int_t)number)
                                                            : NULL;
}

/* How R, data frames and spreadsheets show that there is no value. */
static bool is_missing(const char *text)
{
    return strlen(text) <= LONGEST_NUMBER &&
           fnmatch("@(NA|?(#)N/A|n/a|NaN|nan|<NA>|#[A-Z]*[?!])", text, FNM_EXTMATCH) == 0;
}

/* pandas writes a list as Python prints it. NULL if the cell is no list. */
static json_t *parse_list(char *text, size_t size)
{
    static const struct json_limits limits = {.depth = 8, .values = STREAM_MAX_SIZE / 12};
    struct error ignored;

    for (char *quote = strchr(text, '"') ? NULL : strchr(text, '\''); quote;
         quote = strchr(quote, '\''))
        *quote = '"';
    return json_parse(text, size, &limits, 0, &ignored);
}

/* What the member would be in the JSON line that the same data frame gives. */
static json_t *value_of_cell(size_t kind, struct buffer *cell)
{
    struct span span = trimmed(cell->data, (struct span){0, cell->size});
    char *text = cell->data + span.start;

    buffer_truncate(cell, span.end);
    if (kind == COLUMN_LABEL && (!strcasecmp(text, "true") || !strcasecmp(text, "false")))
        return json_boolean(!strcasecmp(text, "true"));

    char *end = text;
    double weight = kind == COLUMN_WEIGHT ? strtod(text, &end) : 0;
    if (end > text && !*end && isfinite(weight))
        return json_real(weight);

    json_t *value = kind > COLUMN_LABEL ? parse_list(text, span_length(span)) : whole_number(text);
    return value ? value : json_stringn_nocheck(text, span_length(span));
}

static bool read_cell(struct source *source, size_t kind, struct error *err)
{
    struct buffer *cell = &source->table->row.cells[kind];

    if (!buffer_check(cell, err))
        return false;
    if (cell->size == 0 || is_missing(cell->data))
        return kind != COLUMN_PROGRAM || error_set(err, ERROR_INVALID, "the row has no program");
    if (kind == COLUMN_PROGRAM) {
        buffer_append(&source->text, cell->data, cell->size);
        return true;
    }
    if (!utf8_is_valid(cell->data, cell->size))
        return error_set(err, ERROR_INVALID, "the %s is not UTF-8: save the file as CSV UTF-8",
                         column_names[kind]);
    return json_object_set_new(source->record, column_names[kind], value_of_cell(kind, cell)) ==
               0 ||
           error_no_memory(err);
}

static bool read_cells(struct source *source, struct error *err)
{
    const struct csv_table *table = source->table;

    if (table->row.used > table->header.count)
        return error_set(err, ERROR_INVALID,
                         "the row has %zu cells, but the header has %zu: put a program in quotes",
                         table->row.used, table->header.count);
    source->record = json_object();
    for (size_t kind = 0; kind < COLUMN_KINDS; kind++) {
        if (!read_cell(source, kind, err))
            return false;
    }
    raw_coverage_of_json(&source->coverage, source->record);
    return source_read_id(source, err);
}

/* Passes over empty rows, and takes each header: files that were joined together have several. */
static bool read_data_row(struct source *source, struct error *err)
{
    struct csv_table *table = source->table;

    while (read_row(source, err)) {
        const struct csv_header *names = &table->candidate;
        bool is_header = names->columns[COLUMN_PROGRAM] &&
                         (!table->header.count ||
                          names->columns[COLUMN_PROGRAM] == table->header.columns[COLUMN_PROGRAM]);

        if (!table->row.ended || (!is_header && table->row.used > 0))
            return true;
        if (is_header && names->repeated)
            return error_set(err, ERROR_INVALID, "two columns are named \"%s\"", names->repeated);
        if (is_header)
            table->header = *names;
    }
    return false;
}

static bool open_table(struct source *source, struct error *err)
{
    struct csv_table *table = source->table = memory_new(1, sizeof *table, err);

    if (!table)
        return false;
    /* A lenient parser would join two rows after a missing quote. */
    csv_init(&table->parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_blk_size(&table->parser, 64 * KIB);
    table->fed = SIZE_MAX;
    return true;
}

enum reader_status csv_table_read(struct source *source, struct error *err)
{
    bool ok = (source->table || open_table(source, err)) && read_data_row(source, err);
    const struct csv_table *table = source->table;

    if (ok && !table->row.ended)
        return READER_END;
    if (!ok)
        source->read = NULL;
    if (table)
        source_set_line(source, table->row.first_line ? table->row.first_line : table->lines + 1);
    return ok && read_cells(source, err) ? READER_PROGRAM : READER_FAULT;
}

void csv_table_free(struct csv_table *table)
{
    if (!table)
        return;
    forget_row(table);
    csv_free(&table->parser);
    free(table);
}
