#include "tasks.h"

#include "syzencoder/base/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    BATCHES_KEPT = 1024, /* of each task; a fuzzer resends only its oldest unanswered one */
    ENDED_KEPT = 64,     /* for their ports. Their classifiers stay in any case */
};

static const char *const migrations[] = {
    "CREATE TABLE tasks ("
    "  run INTEGER PRIMARY KEY AUTOINCREMENT,"
    "  id TEXT NOT NULL,"
    "  model TEXT NOT NULL,"
    "  host TEXT NOT NULL,"
    "  callback_port INTEGER NOT NULL,"
    "  receiver_port INTEGER NOT NULL,"
    "  prediction_port INTEGER NOT NULL,"
    "  wants_weights INTEGER NOT NULL,"
    "  wants_templates INTEGER NOT NULL,"
    "  waypoints INTEGER NOT NULL DEFAULT 0,"
    "  ended INTEGER" /* its place in the order of ending */
    ");"
    "CREATE TABLE batches ("
    "  serial INTEGER PRIMARY KEY,"
    "  run INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,"
    "  id INTEGER NOT NULL,"
    "  sha256 BLOB NOT NULL,"
    "  UNIQUE (run, id)"
    ");"
    "CREATE TABLE guidance ("
    "  run INTEGER PRIMARY KEY REFERENCES tasks ON DELETE CASCADE,"
    "  version INTEGER NOT NULL,"
    "  classifier TEXT NOT NULL,"
    "  body TEXT,"
    "  attempts INTEGER NOT NULL,"
    "  due REAL NOT NULL"
    ")",
    NULL,
};

bool tasks_open(struct tasks *tasks, const char *folder, struct error *err)
{
    static const struct database_schema schema = {.file = "syzpilot.db", .migrations = migrations};

    pthread_mutex_init(&tasks->lock, NULL);
    tasks->db = database_open(folder, &schema, err);
    return tasks->db != NULL;
}

void tasks_close(struct tasks *tasks)
{
    database_close(tasks->db);
    pthread_mutex_destroy(&tasks->lock);
}

/* The pair goes around every use of the database. The second passes a result on. */
static sqlite3 *lock(struct tasks *tasks)
{
    pthread_mutex_lock(&tasks->lock);
    return tasks->db;
}

static bool unlock(struct tasks *tasks, bool ok)
{
    pthread_mutex_unlock(&tasks->lock);
    return ok;
}

static bool read_task(sqlite3_stmt *row, void *data, struct error *err)
{
    struct task_record *task = data;
    char host[INET6_ADDRSTRLEN];

    task->run = sqlite3_column_int64(row, 0);
    database_copy_text(task->id, sizeof task->id, row, 1);
    database_copy_text(task->model, sizeof task->model, row, 2);
    database_copy_text(host, sizeof host, row, 3);
    task->callback_port = (unsigned)sqlite3_column_int(row, 4);
    task->receiver_port = (unsigned)sqlite3_column_int(row, 5);
    task->prediction_port = (unsigned)sqlite3_column_int(row, 6);
    task->wants_weights = sqlite3_column_int(row, 7);
    task->wants_templates = sqlite3_column_int(row, 8);
    task->waypoints = (size_t)sqlite3_column_int64(row, 9);
    return ip_address_parse(&task->host, host, err) || error_prefix(err, "the task %s", task->id);
}

bool tasks_find_next(struct tasks *tasks, struct task_record *task, int64_t run, struct error *err)
{
    task->run = 0;
    return unlock(tasks,
                  database_query(lock(tasks),
                                 "SELECT run, id, model, host, callback_port, receiver_port,"
                                 "  prediction_port, wants_weights, wants_templates, waypoints "
                                 "FROM tasks WHERE run > ?1 AND ended IS NULL ORDER BY run LIMIT 1",
                                 SQL_VALUES(SQL_INTEGER(run)), read_task, task, err));
}

void tasks_visit_guided(struct tasks *tasks, const struct networks *allowed,
                        bool (*visit)(const struct task_record *, void *data, struct error *err),
                        void *data)
{
    struct task_record task = {0};
    struct error err;

    while (tasks_find_next(tasks, &task, task.run, &err)) {
        if (task.run == 0)
            return;
        if (task.callback_port != 0 && (task.wants_weights || task.wants_templates) &&
            networks_contain(allowed, &task.host) && !visit(&task, data, &err))
            log_error("task %s: no guidance: %s", task.id, err.message);
    }
    log_error("no guidance: %s", err.message);
}

bool tasks_find_newest_port(struct tasks *tasks, unsigned *port, struct error *err)
{
    int64_t found;
    bool ok =
        database_integer(lock(tasks), &found,
                         "SELECT receiver_port FROM tasks ORDER BY run DESC LIMIT 1", NULL, err);

    *port = (unsigned)found;
    return unlock(tasks, ok);
}

static bool end_task(sqlite3 *db, int64_t run, struct error *err)
{
    return database_run(db,
                        "UPDATE tasks SET ended = (SELECT coalesce(max(ended), 0) + 1 FROM tasks) "
                        "WHERE run = ?1",
                        SQL_VALUES(SQL_INTEGER(run)), err) &&
           database_run(db, "DELETE FROM tasks WHERE ended <= (SELECT max(ended) FROM tasks) - ?1",
                        SQL_VALUES(SQL_INTEGER(ENDED_KEPT)), err);
}

bool tasks_end(struct tasks *tasks, int64_t run, struct error *err)
{
    sqlite3 *db = lock(tasks);
    bool ok = database_begin(db, err) && end_task(db, run, err);

    return unlock(tasks, database_end(db, ok, err));
}

static void append_run(char *text, size_t size, int64_t run)
{
    size_t length = strlen(text);

    snprintf(text + length, size - length, "%" PRId64, run);
}

static bool insert_task(sqlite3 *db, struct task_record *task, const char *host, struct error *err)
{
    if (!database_integer(
            db, &task->run,
            "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = 'tasks'", NULL,
            err))
        return false;
    append_run(task->id, sizeof task->id, task->run);
    append_run(task->model, sizeof task->model, task->run);
    return database_run(
        db, "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, 0, NULL)",
        SQL_VALUES(SQL_INTEGER(task->run), SQL_TEXT(task->id), SQL_TEXT(task->model),
                   SQL_TEXT(host), SQL_INTEGER(task->callback_port),
                   SQL_INTEGER(task->receiver_port), SQL_INTEGER(task->prediction_port),
                   SQL_INTEGER(task->wants_weights), SQL_INTEGER(task->wants_templates)),
        err);
}

bool tasks_add(struct tasks *tasks, struct task_record *task, int64_t displaced, struct error *err)
{
    sqlite3 *db = lock(tasks);
    char host[INET6_ADDRSTRLEN];

    ip_address_format(host, &task->host);

    /* Whoever had that port before has gone, and its guidance must not reach its successor. */
    bool ok = database_begin(db, err) &&
              database_run(
                  db, "UPDATE tasks SET callback_port = 0 WHERE host = ?1 AND callback_port = ?2",
                  SQL_VALUES(SQL_TEXT(host), SQL_INTEGER(task->callback_port)), err) &&
              end_task(db, displaced, err) && insert_task(db, task, host, err);
    return unlock(tasks, database_end(db, ok, err));
}

bool tasks_find_batch(struct tasks *tasks, bool *found, int64_t run, int64_t id,
                      const struct digest *digest, struct error *err)
{
    enum { ABSENT, SAME, OTHER };
    int64_t stored;
    bool ok = database_integer(
        lock(tasks), &stored, "SELECT 1 + (sha256 != ?3) FROM batches WHERE run = ?1 AND id = ?2",
        SQL_VALUES(SQL_INTEGER(run), SQL_INTEGER(id), SQL_BLOB(digest->bytes, DIGEST_SIZE)), err);

    if (!unlock(tasks, ok))
        return false;
    *found = stored == SAME;
    return stored != OTHER ||
           error_set(err, ERROR_INVALID, "batch %" PRId64 " came before with other content", id);
}

bool tasks_add_batch(struct tasks *tasks, int64_t run, int64_t id, const struct digest *digest,
                     size_t waypoints, struct error *err)
{
    sqlite3 *db = lock(tasks);
    bool ok = database_begin(db, err) &&
              database_run(db, "UPDATE tasks SET waypoints = ?2 WHERE run = ?1 AND waypoints = 0",
                           SQL_VALUES(SQL_INTEGER(run), SQL_INTEGER(waypoints)), err) &&
              database_run(db, "INSERT INTO batches (run, id, sha256) VALUES (?1, ?2, ?3)",
                           SQL_VALUES(SQL_INTEGER(run), SQL_INTEGER(id),
                                      SQL_BLOB(digest->bytes, DIGEST_SIZE)),
                           err) &&
              database_run(db,
                           "DELETE FROM batches WHERE serial IN (SELECT serial FROM batches"
                           "  WHERE run = ?1 ORDER BY serial DESC LIMIT -1 OFFSET ?2)",
                           SQL_VALUES(SQL_INTEGER(run), SQL_INTEGER(BATCHES_KEPT)), err);
    return unlock(tasks, database_end(db, ok, err));
}

static bool read_guidance(sqlite3_stmt *row, void *data, struct error *err)
{
    struct guidance_record *guidance = data;
    const char *body = (const char *)sqlite3_column_text(row, 2);

    guidance->version = sqlite3_column_int64(row, 0);
    database_copy_text(guidance->classifier, sizeof guidance->classifier, row, 1);
    if (body)
        buffer_puts(&guidance->body, body);
    guidance->attempts = sqlite3_column_int(row, 3);
    guidance->due = sqlite3_column_double(row, 4);
    return buffer_check(&guidance->body, err);
}

bool tasks_read_guidance(struct tasks *tasks, struct guidance_record *guidance, int64_t run,
                         struct error *err)
{
    bool ok = database_query(
        lock(tasks), "SELECT version, classifier, body, attempts, due FROM guidance WHERE run = ?1",
        SQL_VALUES(SQL_INTEGER(run)), read_guidance, guidance, err);

    return unlock(tasks, ok);
}

bool tasks_write_guidance(struct tasks *tasks, const struct guidance_record *guidance, int64_t run,
                          struct error *err)
{
    bool ok = database_run(lock(tasks), "REPLACE INTO guidance VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                           SQL_VALUES(SQL_INTEGER(run), SQL_INTEGER(guidance->version),
                                      SQL_TEXT(guidance->classifier), SQL_TEXT(guidance->body.data),
                                      SQL_INTEGER(guidance->attempts), SQL_REAL(guidance->due)),
                           err);

    return unlock(tasks, ok);
}

bool tasks_note_attempt(struct tasks *tasks, const struct guidance_record *guidance, int64_t run,
                        bool again, struct error *err)
{
    bool ok = database_run(
        lock(tasks),
        "UPDATE guidance SET body = iif(?3, body, NULL), attempts = ?4, due = ?5 "
        "WHERE run = ?1 AND version = ?2",
        SQL_VALUES(SQL_INTEGER(run), SQL_INTEGER(guidance->version), SQL_INTEGER(again),
                   SQL_INTEGER(guidance->attempts), SQL_REAL(guidance->due)),
        err);

    return unlock(tasks, ok);
}
