/*
 * SQLite with our error convention, and a version in each file. A database belongs to one thread at
 * a time. If another program keeps it locked for seconds, that is ERROR_UNAVAILABLE.
 */
#pragma once

#include "syzencoder/base/buffer.h"

#include <sqlite3.h>
#include <stdint.h>

struct database_schema {
    const char *file;
    const char *const *migrations; /* SQL that makes version 1, then 2, and so on; ends with NULL */
    bool expendable;               /* a power cut may undo its last commits */
};

/* Creates or migrates the file, with mode 0600. One of a later version is ERROR_INVALID. */
sqlite3 *database_open(const char *folder, const struct database_schema *schema, struct error *err);

/*
 * Creates and migrates nothing. `*db` is NULL if the file is missing or closed to this user. Close
 * it after a failure too.
 */
bool database_open_as_is(sqlite3 **db, const char *folder, const struct database_schema *schema,
                         struct error *err);

void database_close(sqlite3 *db);

/* What a statement's ?1, ?2 and so on stand for. A list of them ends with a zeroed one. */
struct sql_value {
    int type;
    int64_t integer;
    double real;
    const void *bytes; /* NULL is SQL's NULL */
    size_t size;
};

/* clang-format off */
#define SQL_VALUES(...)       ((const struct sql_value[]){__VA_ARGS__, {0}})
#define SQL_INTEGER(value)    {SQLITE_INTEGER, .integer = (int64_t)(value)}
#define SQL_REAL(value)       {SQLITE_FLOAT, .real = (value)}
#define SQL_TEXT(text)        {SQLITE_TEXT, .bytes = (text)}
#define SQL_BLOB(data, count) {SQLITE_BLOB, .bytes = (data), .size = (count)}
/* clang-format on */

typedef bool database_visitor(sqlite3_stmt *row, void *data, struct error *err);

/* Runs one statement, which stays compiled for the next time. `values` and `visit` may be NULL. */
bool database_query(sqlite3 *db, const char *sql, const struct sql_value *values,
                    database_visitor *visit, void *data, struct error *err);

bool database_run(sqlite3 *db, const char *sql, const struct sql_value *values, struct error *err);

/* The first column of the last row. It is 0 if there is no row. */
bool database_integer(sqlite3 *db, int64_t *out, const char *sql, const struct sql_value *values,
                      struct error *err);

/* Appends the first column of every row. */
bool database_bytes(sqlite3 *db, struct buffer *out, const char *sql,
                    const struct sql_value *values, struct error *err);

bool database_begin(sqlite3 *db, struct error *err);

/* Writes what the transaction has so far, so that a full disk shows before the commit. */
bool database_flush(sqlite3 *db, struct error *err);

/* Commits if `ok`, and else rolls back, even if the beginning failed. Returns whether it did. */
bool database_end(sqlite3 *db, bool ok, struct error *err);

/* The bytes in use. The file keeps its freed pages, and fills them before it grows. */
bool database_size(sqlite3 *db, size_t *size, struct error *err);

/* Lets the next transaction reuse the log from its start, so that it needs no new disk space. */
void database_checkpoint(sqlite3 *db);

/*
 * Call it between transactions. Empties the log if it takes the files past `limit` bytes. That is
 * ERROR_UNAVAILABLE while a reader needs the log, after some seconds if `wait`.
 */
bool database_limit_log(sqlite3 *db, size_t limit, bool wait, struct error *err);

/* Copies a column, cut to fit. NULL is empty. */
void database_copy_text(char *out, size_t size, sqlite3_stmt *row, int column);

bool database_append(struct buffer *out, sqlite3_stmt *row, int column, struct error *err);
