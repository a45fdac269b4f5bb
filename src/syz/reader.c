/* Reads each file of a walk as a source. */
#include "source.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/syz/walk.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct reader {
    struct walk *walk;
    struct source source;
};

struct reader *reader_new(char *const *paths, size_t count, struct error *err)
{
    struct reader *reader = memory_new(1, sizeof *reader, err);

    if (!reader)
        return NULL;
    reader->walk = walk_new(paths, count, err);
    if (reader->walk)
        return reader;
    reader_free(reader);
    return NULL;
}

void reader_free(struct reader *reader)
{
    if (!reader)
        return;
    source_close(&reader->source);
    walk_free(reader->walk);
    free(reader);
}

bool reader_ignore(struct reader *reader, int fd, struct error *err)
{
    return walk_ignore(reader->walk, fd, err);
}

static bool open_source(struct source *source, const char *path, struct error *err)
{
    bool is_standard = strcmp(path, "-") == 0;
    const char *name = is_standard ? "stdin" : path;
    int fd =
        is_standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);

    return fd >= 0 ? source_open(source, name, fd, err) : error_from_errno(err, "%s", name);
}

enum reader_status reader_next(struct reader *reader, struct reader_item *item, struct error *err)
{
    enum reader_status status;

    while ((status = source_next(&reader->source, item, err)) == READER_END) {
        const char *path;

        source_close(&reader->source);
        *item = (struct reader_item){0};

        enum walk_status found = walk_next(reader->walk, &path, err);
        if (found == WALK_END)
            return READER_END;
        if (found == WALK_FAULT || !open_source(&reader->source, path, err))
            return READER_FAULT;
    }
    return status;
}

static bool visit_all(struct reader *reader, reader_visitor *visit, void *context,
                      const atomic_bool *stop, struct error *err)
{
    for (bool any = false;; any = true) {
        struct reader_item item;
        enum reader_status status = reader_next(reader, &item, err);

        /* First, since the signal that sets it may be why a read failed or a pipe ended. */
        if (stop && *stop)
            return error_set(err, ERROR_CANCELLED, "interrupted");
        if (status == READER_FAULT)
            return false;
        if (status == READER_END)
            return any || error_set(err, ERROR_INVALID, "the input holds no program");
        if (!visit(context, &item, err))
            return error_prefix(err, "%s", item.place);
    }
}

bool reader_visit(char *const *paths, size_t count, reader_visitor *visit, void *context,
                  const atomic_bool *stop, struct error *err)
{
    struct reader *reader = reader_new(paths, count, err);
    bool ok = reader && visit_all(reader, visit, context, stop, err);

    reader_free(reader);
    return ok;
}
