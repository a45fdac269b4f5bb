#include "syzencoder/db/database.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BUSY_MILLISECONDS = 5000 }; /* for a backup or an operator's shell to let go */

/* SQLite checkpoints at 1,000 pages, so only a reader keeps the log much larger. */
#define USUAL_LOG_SIZE (4 * MIB + MIB / 4)

static bool check(sqlite3 *db, int code, struct error *err)
{
    if (code == SQLITE_OK || code == SQLITE_DONE)
        return true;
    if (code == SQLITE_NOMEM)
        return error_no_memory(err);

    enum error_kind kind = code == SQLITE_BUSY ? ERROR_UNAVAILABLE : ERROR_SYSTEM;
    int cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(db) : 0;
    const char *path = sqlite3_db_filename(db, "main");
    return error_set(err, kind, "%s: %s%s%s", path ? path : "SQLite",
                     code == sqlite3_errcode(db) ? sqlite3_errmsg(db) : sqlite3_errstr(code),
                     cause ? ": " : "", cause ? strerror(cause) : "");
}

static int prepare(sqlite3 *db, const char *sql, sqlite3_stmt **statement)
{
    for (*statement = NULL; (*statement = sqlite3_next_stmt(db, *statement));) {
        if (!sqlite3_stmt_busy(*statement) && strcmp(sqlite3_sql(*statement), sql) == 0)
            return SQLITE_OK;
    }
    return sqlite3_prepare_v3(db, sql, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL);
}

static int bind_value(sqlite3_stmt *statement, int index, const struct sql_value *value)
{
    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, index, value->integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, index, value->real);
    case SQLITE_TEXT:
        return sqlite3_bind_text(statement, index, value->bytes, -1, SQLITE_STATIC);
    default:
        return sqlite3_bind_blob64(statement, index, value->bytes, value->size, SQLITE_STATIC);
    }
}

bool database_query(sqlite3 *db, const char *sql, const struct sql_value *values,
                    database_visitor *visit, void *data, struct error *err)
{
    sqlite3_stmt *statement;
    int code = prepare(db, sql, &statement);
    bool ok = true;

    if (code != SQLITE_OK)
        return check(db, code, err);
    for (int i = 0; code == SQLITE_OK && values && values[i].type; i++)
        code = bind_value(statement, i + 1, &values[i]);
    while (ok && (code == SQLITE_OK || code == SQLITE_ROW)) {
        code = sqlite3_step(statement);
        ok = code != SQLITE_ROW || !visit || visit(statement, data, err);
    }
    ok = ok && check(db, code, err);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return ok;
}

bool database_run(sqlite3 *db, const char *sql, const struct sql_value *values, struct error *err)
{
    return database_query(db, sql, values, NULL, NULL, err);
}

static bool read_integer(sqlite3_stmt *row, void *out, struct error *err)
{
    (void)err;
    *(int64_t *)out = sqlite3_column_int64(row, 0);
    return true;
}

bool database_integer(sqlite3 *db, int64_t *out, const char *sql, const struct sql_value *values,
                      struct error *err)
{
    *out = 0;
    return database_query(db, sql, values, read_integer, out, err);
}

bool database_append(struct buffer *out, sqlite3_stmt *row, int column, struct error *err)
{
    size_t size = (size_t)sqlite3_column_bytes(row, column);
    const void *bytes = sqlite3_column_blob(row, column);

    if (size > 0 && !bytes)
        return error_no_memory(err);
    buffer_append(out, bytes ? bytes : "", size);
    return buffer_check(out, err);
}

static bool read_bytes(sqlite3_stmt *row, void *out, struct error *err)
{
    return database_append(out, row, 0, err);
}

bool database_bytes(sqlite3 *db, struct buffer *out, const char *sql,
                    const struct sql_value *values, struct error *err)
{
    return database_query(db, sql, values, read_bytes, out, err);
}

bool database_begin(sqlite3 *db, struct error *err)
{
    return database_run(db, "BEGIN IMMEDIATE", NULL, err);
}

bool database_flush(sqlite3 *db, struct error *err)
{
    return check(db, sqlite3_db_cacheflush(db), err);
}

bool database_end(sqlite3 *db, bool ok, struct error *err)
{
    ok = ok && database_run(db, "COMMIT", NULL, err);
    if (!sqlite3_get_autocommit(db))
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return ok;
}

bool database_size(sqlite3 *db, size_t *size, struct error *err)
{
    int64_t pages = 0, unused = 0, page_size = 0;
    bool ok = database_integer(db, &pages, "PRAGMA page_count", NULL, err) &&
              database_integer(db, &unused, "PRAGMA freelist_count", NULL, err) &&
              database_integer(db, &page_size, "PRAGMA page_size", NULL, err);

    *size = (size_t)((pages - unused) * page_size);
    return ok;
}

void database_checkpoint(sqlite3 *db)
{
    sqlite3_wal_checkpoint(db, NULL);
}

static size_t size_of_file(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? (size_t)status.st_size : 0;
}

bool database_limit_log(sqlite3 *db, size_t limit, bool wait, struct error *err)
{
    const char *path = sqlite3_db_filename(db, "main");
    size_t log_size = size_of_file(sqlite3_filename_wal(path));

    if (log_size <= USUAL_LOG_SIZE || size_of_file(path) + log_size <= limit + USUAL_LOG_SIZE)
        return true;
    sqlite3_busy_timeout(db, wait ? BUSY_MILLISECONDS : 0);

    int code = sqlite3_wal_checkpoint_v2(db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(db, BUSY_MILLISECONDS);
    if (code != SQLITE_BUSY)
        return check(db, code, err);
    return error_set(err, ERROR_UNAVAILABLE,
                     "another program keeps a reader open on %s, so its write-ahead log (WAL) has "
                     "grown to %zu MiB, which fills --state-mb",
                     path, log_size / MIB);
}

void database_copy_text(char *out, size_t size, sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);

    snprintf(out, size, "%s", text ? text : "");
}

static bool run_script(sqlite3 *db, const char *sql, struct error *err)
{
    return check(db, sqlite3_exec(db, sql, NULL, NULL, NULL), err);
}

static bool migrate(sqlite3 *db, const char *sql, int version, struct error *err)
{
    char stamp[40];

    snprintf(stamp, sizeof stamp, "PRAGMA user_version = %d", version);
    return database_end(
        db, database_begin(db, err) && run_script(db, sql, err) && run_script(db, stamp, err), err);
}

static int latest_version(const struct database_schema *schema)
{
    int latest = 0;

    while (schema->migrations[latest])
        latest++;
    return latest;
}

/* SQLite gives side files the database's mode when it makes them, but these may be older. */
static void make_private(const char *path)
{
    static const char *const suffixes[] = {"", "-wal", "-shm"};
    char own[PATH_MAX];

    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        snprintf(own, sizeof own, "%s%s", path, suffixes[i]);
        chmod(own, 0600);
    }
}

static bool set_up(sqlite3 *db, const struct database_schema *schema, int version,
                   struct error *err)
{
    static const char pragmas[] =
        "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304;"
        "PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
        /* Zeroing freed pages would send all that is deleted through the log. */
        "PRAGMA secure_delete = FAST";
    const char *flushing =
        schema->expendable ? "PRAGMA synchronous = NORMAL" : "PRAGMA synchronous = FULL";

    make_private(sqlite3_db_filename(db, "main"));

    bool ok = run_script(db, pragmas, err) && run_script(db, flushing, err);
    for (; ok && schema->migrations[version]; version++)
        ok = migrate(db, schema->migrations[version], version + 1, err);
    return ok;
}

static bool open_file(sqlite3 **db, const char *path, const struct database_schema *schema,
                      int flags, struct error *err)
{
    int latest = latest_version(schema);
    int64_t version;

    if (sqlite3_open_v2(path, db, flags, NULL) != SQLITE_OK)
        return error_set(err, ERROR_SYSTEM, "cannot open %s: %s", path, sqlite3_errmsg(*db));
    sqlite3_busy_timeout(*db, BUSY_MILLISECONDS);
    /* With its side files kept, it can be opened again on a full disk. */
    sqlite3_file_control(*db, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){true});
    if (!database_integer(*db, &version, "PRAGMA user_version", NULL, err))
        return false;
    if (version < 0 || version > latest)
        return error_set(err, ERROR_INVALID, "%s has version %d, and this release reads up to %d",
                         sqlite3_db_filename(*db, "main"), (int)version, latest);
    return !(flags & SQLITE_OPEN_CREATE) || set_up(*db, schema, (int)version, err);
}

/* SQLite may take a path that starts with "file:" for a URI. */
static char *path_of(const char *folder, const struct database_schema *schema, struct error *err)
{
    return memory_format(err, "%s%s/%s", *folder == '/' ? "" : "./", folder, schema->file);
}

sqlite3 *database_open(const char *folder, const struct database_schema *schema, struct error *err)
{
    char *path = path_of(folder, schema, err);
    sqlite3 *db = NULL;
    bool ok = path && open_file(&db, path, schema, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, err);

    free(path);
    if (ok)
        return db;
    database_close(db);
    return NULL;
}

bool database_open_as_is(sqlite3 **db, const char *folder, const struct database_schema *schema,
                         struct error *err)
{
    char *path = path_of(folder, schema, err);
    bool ok = path != NULL;

    *db = NULL;
    if (ok && access(path, R_OK) == 0)
        ok = open_file(db, path, schema, SQLITE_OPEN_READWRITE, err);
    else if (ok && errno != ENOENT && errno != EACCES)
        ok = error_from_errno(err, "cannot open %s", path);
    free(path);
    return ok;
}

void database_close(sqlite3 *db)
{
    for (sqlite3_stmt *statement; db && (statement = sqlite3_next_stmt(db, NULL));)
        sqlite3_finalize(statement);
    sqlite3_close(db);
}
