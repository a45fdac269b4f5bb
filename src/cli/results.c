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

    origin_write(line, result->origin);
    buffer_puts(line, ",");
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

    bool ok = buffer_check(&line, err) &&
              store_append(store,
                           &(struct journal_result){result->key, line.data, line.size,
                                                    query->results->vectors.values, store->width},
                           err);
    buffer_release(&line);
    return ok;
}

static bool fill_store(struct session *session, struct operands inputs, struct store *store,
                       struct update *update, struct error *err)
{
    struct pipeline_consumer consumer = {save_result, .data = store, .store = store,
                                         .update = update};
    struct error ignored;

    if (store->count > 0 && !update)
        log_info("%s already holds %zu results", session_settings.output, store->count);
    if (!pipeline_run(session, inputs, &consumer, err)) {
        store_flush(store, &ignored);
        return false;
    }
    if (store->saved.unclaimed > 0)
        log_warning("%s keeps %zu results of programs that are not in this input%s",
                    session_settings.output, store->saved.unclaimed,
                    session->kind == QUERY_EMBED ? "; --update drops them" : "");
    return store_flush(store, err);
}

static bool update_store(struct session *session, struct operands inputs, struct store *store,
                         json_t *settings, struct error *err)
{
    const char *path = session_settings.output;
    struct update update = {.store = store};

    if (!store_has(store, STORE_JOURNAL))
        return error_set(err, ERROR_INVALID, "--update needs a regular file, and %s is none", path);

    /* What could not be read is not gone. */
    bool ok = update_start(&update, err) && fill_store(session, inputs, store, &update, err) &&
              (session->unread == 0 ||
               error_set(err, ERROR_INVALID,
                         "some input could not be read, so %s has gained the new results but kept "
                         "all the old",
                         path)) &&
              update_finish(&update, settings, err);
    update_release(&update);
    return ok;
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
    ok = ok &&
         (session_settings.update ? update_store(session, inputs, &store, options.settings, err)
                                  : fill_store(session, inputs, &store, NULL, err));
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

static bool write_text(struct results_printer *printer, struct error *err)
{
    const char *path = session_output_path();

    if (!buffer_check(&printer->text, err))
        return false;
    if (!printer->started) {
        printer->fd =
            path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) : STDOUT_FILENO;
        if (printer->fd < 0)
            return error_from_errno(err, "cannot open %s", path);
        printer->started = true;
    }

    bool ok = file_write(printer->fd, path ? path : "the output", printer->text.data,
                         printer->text.size, err);
    buffer_truncate(&printer->text, 0);
    return ok;
}

bool results_print_some(struct results_printer *printer, struct error *err)
{
    return printer->text.size < 64 * KIB || write_text(printer, err);
}

bool results_print_rest(struct results_printer *printer, bool ok, struct error *err)
{
    ok = ok && write_text(printer, err);
    if (printer->started && session_output_path())
        close(printer->fd);
    buffer_release(&printer->text);
    return ok;
}

bool results_print(struct buffer *text, struct error *err)
{
    struct results_printer printer = {.text = *text};

    *text = (struct buffer){0};
    return results_print_rest(&printer, true, err);
}
