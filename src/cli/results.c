#include "results.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"
#include "syzencoder/wire/result.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

void results_write_line(struct buffer *line, const struct pipeline_result *result, bool summary)
{
    const struct query *query = result->query;

    json_write(line, json_incref(result->origin));
    if (!line->failed)
        line->data[line->size - 1] = ','; /* in place of the brace, as the object goes on */
    if (summary)
        wire_write_input_summary(line, query, query->results);
    else
        wire_write_result(line, query, query->results);
    buffer_puts(line, "}\n");
}

static bool save_result(void *data, const struct pipeline_result *result, struct error *err)
{
    struct store *store = data;
    const struct query *query = result->query;
    struct buffer line = {0};

    results_write_line(&line, result, store_has(store, STORE_ROWS));

    bool ok = store_append(store, result->key, &line, query->results->vectors.values, err);
    buffer_release(&line);
    return ok;
}

static bool fill_store(struct session *session, struct operands inputs, struct store *store,
                       struct error *err)
{
    struct pipeline_consumer consumer = {.take = save_result, .data = store, .store = store};
    struct error ignored;

    if (store->count > 0)
        log_info("%s already holds %zu results", session_settings.output, store->count);
    if (!pipeline_run(session, inputs, &consumer, err)) {
        store_flush(store, &ignored);
        return false;
    }
    if (store->saved.unclaimed > 0)
        log_warning("%s keeps %zu results of programs that are not in this input",
                    session_settings.output, store->saved.unclaimed);
    return store_flush(store, err);
}

bool results_save(struct session *session, struct operands inputs, json_t *own, struct error *err)
{
    struct store_options options = {
        .path = session_output_path(),
        .width = session_width(session),
        .overwrite = session_settings.overwrite,
    };

    if (store_is_npy(options.path) && session->kind != QUERY_EMBED)
        error_set(err, ERROR_INVALID, "only embed writes .npy files");
    else if (!own)
        error_no_memory(err);
    else /* Hashing the weights takes a second, so it is skipped where there is no journal. */
        options.settings = options.path ? session_describe(session, own, err) : json_incref(own);
    json_decref(own);

    struct store store = {0};
    bool ok = options.settings && store_open(&store, &options, err);

    if (!ok && store.resumed)
        error_prefix(err, "cannot add to %s (--overwrite starts it again)", options.path);
    ok = ok && fill_store(session, inputs, &store, err);
    store_release(&store);
    json_decref(options.settings);
    return ok;
}

bool results_save_plain(struct session *session, struct operands inputs, struct error *err)
{
    return results_save(session, inputs, json_object(), err);
}

bool results_may_print(struct error *err)
{
    const char *path = session_output_path();
    struct stat status;

    if (!path || session_settings.overwrite || stat(path, &status) != 0 || status.st_size == 0)
        return true;
    return error_set(err, ERROR_INVALID, "%s exists; --overwrite replaces it", path);
}

static bool write_output(const struct buffer *text, struct error *err)
{
    const char *path = session_output_path();

    if (!path)
        return file_write(STDOUT_FILENO, "the output", text->data, text->size, err);

    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_from_errno(err, "cannot open %s", path);

    bool ok = file_write(fd, path, text->data, text->size, err);
    close(fd);
    return ok;
}

bool results_print(struct buffer *text, struct error *err)
{
    bool ok = buffer_check(text, err) && write_output(text, err);

    buffer_release(text);
    return ok;
}
