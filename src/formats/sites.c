#include "site_readers.h"

#include "stream.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The patch from one release of Linux to the next has about as much. */
#define MOST_BYTES (64 * MIB)
#define MOST_SITES (256 * KIB)

static bool copy_name(char **name, struct error *err)
{
    return !*name || (*name = memory_copy(*name, strlen(*name), err));
}

bool sites_add(struct sites *sites, struct site site, struct error *err)
{
    if (sites->count == MOST_SITES)
        return error_set(err, ERROR_TOO_LARGE, "it names over %zu functions", MOST_SITES);

    struct site *list =
        memory_grow(sites->list, &sites->capacity, sites->count + 1, sizeof *list, err);
    if (!list)
        return false;
    sites->list = list;

    bool ok = copy_name(&site.function, err);
    ok &= copy_name(&site.file, err);
    ok &= copy_name(&site.old_file, err);
    list[sites->count++] = site;
    sites_truncate(sites, sites->count - !ok);
    return ok;
}

void sites_truncate(struct sites *sites, size_t count)
{
    while (sites->count > count) {
        struct site *site = &sites->list[--sites->count];

        free(site->function);
        free(site->file);
        free(site->old_file);
    }
}

void sites_release(struct sites *sites)
{
    sites_truncate(sites, 0);
    free(sites->list);
    *sites = (struct sites){0};
}

bool path_is_c(const char *path)
{
    const char *dot = strrchr(path, '.');

    return dot && (strcmp(dot, ".c") == 0 || strcmp(dot, ".h") == 0);
}

/* A serial console leaves NULs and several CRs. */
void text_append_line(struct buffer *text, const char *line, size_t size)
{
    while (size > 0 && line[size - 1] == '\r')
        size--;

    char *room = buffer_extend(text, size);
    for (size_t i = 0; room && i < size; i++)
        room[i] = (char)(line[i] ? line[i] : ' ');
    buffer_puts(text, "\n");
}

static bool read_text(struct buffer *text, const char *path, struct error *err)
{
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    struct stream stream = {0};
    enum stream_line status = STREAM_FAILED;
    bool ok = fd >= 0 ? stream_open(&stream, (struct feeder){.fd = fd}, err)
                      : error_from_errno(err, "cannot open it");

    buffer_puts(text, "");
    while (ok && (status = stream_read_part(&stream, err)) == STREAM_LINE) {
        size_t mark = utf8_mark_size(stream.line.data, stream.line.size);

        text_append_line(text, stream.line.data + mark, stream.line.size - mark);
        ok = text->size <= MOST_BYTES ||
             error_set(err, ERROR_TOO_LARGE, "it is larger than %zu MiB", MOST_BYTES / MIB);
    }
    if (status == STREAM_PART_OF_LINE)
        stream_refuse_size("a line", err);
    stream_close(&stream);
    return status == STREAM_END && buffer_check(text, err);
}

/* A patch's description often quotes the crash that it mends, so a patch goes first. */
bool sites_read_report(struct sites *sites, const char *path, struct error *err)
{
    struct buffer saved = {0}, text = {0};
    size_t before = sites->count;
    bool ok = read_text(&saved, path, err) && mail_decode(&text, saved.data, err) &&
              patch_read(sites, text.data, err) &&
              (sites->count > before || crash_stack_read(sites, text.data, err)) &&
              (sites->count > before ||
               error_set(err, ERROR_INVALID,
                         "it holds neither a unified diff nor a stack of the kernel's functions"));

    buffer_release(&saved);
    buffer_release(&text);
    return ok;
}

bool sites_read_source(struct sites *sites, const char *path, const char *file, struct error *err)
{
    struct sites all = {0};
    struct c_scanner scanner = {&all, .site = {.file = (char *)file}};
    struct buffer text = {0};
    bool ok = read_text(&text, path, err);
    uint32_t number = 0;

    for (const char *line = text.data; ok && *line; line = next_line(line))
        ok = c_scanner_take(&scanner, line, ++number, true, err);
    ok = ok && c_scanner_finish(&scanner, err);
    for (size_t i = 0; ok && i < all.count; i++)
        ok = all.list[i].kind != SITE_FUNCTION || sites_add(sites, all.list[i], err);
    sites_release(&all);
    buffer_release(&text);
    return ok;
}
