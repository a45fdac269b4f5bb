#include "results.h"

#include "syzencoder/base/file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool results_check_name(const char *path, const char *own, struct error *err)
{
    static const char *const others[] = {
        ".arrow",       ".avro",   ".bz2",     ".csv",    ".db",  ".duckdb", ".feather",
        ".gz",          ".h5",     ".hdf5",    ".html",   ".lz4", ".mat",    ".npy",
        ".npz",         ".orc",    ".parquet", ".pickle", ".pkl", ".pt",     ".pth",
        ".safetensors", ".sqlite", ".sqlite3", ".tar",    ".tgz", ".tsv",    ".xls",
        ".xlsx",        ".xml",    ".xz",      ".yaml",   ".yml", ".zip",    ".zst"};
    const char *ending = path ? strrchr(path, '.') : NULL;

    if (!ending || (own && strcmp(ending, own) == 0))
        return true;
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (strcasecmp(ending, others[i]) == 0)
            return error_set(err, ERROR_INVALID,
                             "%s would not be a %s file. Results are JSON; only embed writes .npy "
                             "files, and only select, classify --top and cluster --keep write .db",
                             path, ending);
    }
    return true;
}

bool results_save(struct session *session, struct operands inputs, json_t *own, struct error *err)
{
    if (results_check_name(session->output, session->kind == QUERY_EMBED ? ".npy" : NULL, err))
        return session_save(session, inputs, own, err);
    json_decref(own);
    return false;
}

bool results_may_replace(const char *path, struct error *err)
{
    struct stat status;

    if (!path || session_settings.overwrite || stat(path, &status) != 0 || status.st_size == 0)
        return true;
    return error_set(err, ERROR_INVALID, "%s exists; --overwrite replaces it", path);
}

bool results_may_print(struct error *err)
{
    return results_check_name(session_output_path(), NULL, err) &&
           results_may_replace(session_output_path(), err);
}

bool results_print(struct buffer *text, struct error *err)
{
    static int fd = -1; /* opened only now, so that a run that fails leaves the old file */
    const char *path = session_output_path();
    bool ok = buffer_check(text, err);

    if (ok && fd < 0)
        fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) : STDOUT_FILENO;
    ok = ok && (fd >= 0 || error_from_errno(err, "cannot open %s", path)) &&
         file_write(fd, path ? path : "the output", text->data, text->size, err);
    buffer_release(text);
    return ok;
}

bool results_print_some(struct buffer *text, struct error *err)
{
    return text->size < 64 * KIB || results_print(text, err);
}
