#include "results.h"

#include "npy.h"
#include "pipeline.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/log.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool save(void *data, const struct pipeline_result *result, struct error *err)
{
    struct output *output = data;
    struct buffer line = {0};
    const float *row = NULL;
    size_t count;

    buffer_puts(&line, "{\"id\":");
    json_write(&line, json_incref(result->id));
    buffer_puts(&line, ",");
    if (output_has(output, OUTPUT_ROWS)) {
        row = query_vectors(result->query, 0, &count);
        query_write_reading(result->query, 0, &line);
    } else {
        query_write_result(result->query, 0, &line);
    }
    buffer_puts(&line, "}\n");

    bool ok = output_write(output, result->key, &line, row, err);
    buffer_release(&line);
    return ok;
}

static bool fill(struct session *session, struct operands inputs, struct output *output,
                 struct error *err)
{
    struct pipeline_consumer consumer = {.take = save, .data = output, .output = output};
    struct error second;

    if (output->count > 0)
        log_info("%s already holds %zu results", session_settings.output, output->count);
    if (!pipeline_run(session, inputs, &consumer, err)) {
        output_flush(output, &second);
        return false;
    }
    if (output->saved.unclaimed > 0)
        log_warning("%s keeps %zu results of programs that are not in this input",
                    session_settings.output, output->saved.unclaimed);
    return output_flush(output, err);
}

/* Hashing the weights takes a second, which is spared where there is no journal. */
static json_t *describe(const struct session *session, json_t *own, struct error *err)
{
    if (!own)
        error_no_memory(err);
    return !own || output_is_standard(session_settings.output)
               ? own
               : session_describe(session, own, err);
}

bool results_save(struct session *session, struct operands inputs, json_t *own, struct error *err)
{
    if (npy_is_path(session_settings.output) && session->operation != &embed_operation) {
        json_decref(own);
        return error_set(err, ERROR_INVALID, "only embed writes .npy files");
    }

    struct output_options options = {
        .path = session_settings.output,
        .settings = describe(session, own, err),
        .width = session_width(session),
        .overwrite = session_settings.overwrite,
    };
    struct output output = {0};
    bool ok = options.settings && output_open(&output, &options, err) &&
              fill(session, inputs, &output, err);

    output_release(&output);
    json_decref(options.settings);
    return ok;
}

bool results_save_plain(struct session *session, struct operands inputs, struct error *err)
{
    return results_save(session, inputs, json_object(), err);
}

bool results_may_print(struct error *err)
{
    const char *path = session_settings.output;
    struct stat status;

    if (output_is_standard(path) || session_settings.overwrite || stat(path, &status) != 0 ||
        status.st_size == 0)
        return true;
    return error_set(err, ERROR_INVALID, "%s exists; --overwrite replaces it", path);
}

static bool print(const struct buffer *text, struct error *err)
{
    const char *path = session_settings.output;

    if (output_is_standard(path))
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
    bool ok = buffer_check(text, err) && print(text, err);

    buffer_release(text);
    return ok;
}
