/* The picks as lines, as a corpus.db, or as files. */
#include "internal.h"

#include "syzencoder/base/file.h"
#include "syzencoder/formats/corpus.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#define ENDING ".syz"

static void write_match(struct buffer *out, const struct selection *s,
                        const struct prediction *match)
{
    static const char *const evidence_names[] = {"coverage", "classifier", "nearest_calls", "head",
                                                 "neighbours"};
    const struct code_target *target = s->aims[match->function].target;
    const char *name = target->function ? target->function : target->file;

    if (target->place != HASH_ABSENT)
        name = function_table_place_name(&s->pool.functions, target->place);
    buffer_puts(out, "{\"name\":");
    json_write_string(out, name, strlen(name));
    buffer_printf(out, ",\"score\":%.3g,\"evidence\":\"%s\"}", match->chance,
                  evidence_names[match->evidence]);
}

void selection_write_line(struct buffer *out, const struct selection *s, const struct pick *pick,
                          const struct buffer *text)
{
    buffer_puts(out, "{");
    origin_write(out, "id", "", &s->pool.programs[pick->program].entry->origin);
    buffer_printf(out, ",\"score\":%.3g,\"known\":%s", pick->score,
                  pick->is_known ? "true" : "false");
    for (size_t i = pick->matches.start; i < pick->matches.end; i++) {
        buffer_puts(out, i == pick->matches.start ? ",\"targets\":[" : ",");
        write_match(out, s, &s->matches[i]);
    }
    buffer_puts(out, span_length(pick->matches) > 0 ? "]" : "");
    if (text) {
        buffer_puts(out, ",\"program\":");
        json_write_string(out, text->data, text->size);
    }
    buffer_puts(out, "}\n");
}

bool selection_save_corpus(const struct selection *s, const char *path, bool smash,
                           struct error *err)
{
    struct corpus_writer writer = {0};
    struct buffer text = {0}, seed = {0};
    struct traits traits;
    bool ok = session_may_replace(s->pool.session, path, err);

    for (size_t i = 0; ok && i < s->pick_count; i++) {
        const struct pool_program *program = &s->pool.programs[s->picks[i].program];

        buffer_truncate(&seed, 0);
        ok = pool_fetch(&s->pool, program->text, &text, err) &&
             traits_find(&traits, &seed, text.data, text.size, err) &&
             corpus_add(&writer, &seed, smash ? 0 : program->entry->user_version, err);
    }
    ok = ok && corpus_save(&writer, path, s->pool.unfit, err);
    buffer_release(&text);
    buffer_release(&seed);
    corpus_release(&writer);
    return ok;
}

static bool is_ranked(const char *name)
{
    size_t digits = strspn(name, "0123456789");

    return digits > 0 && strcmp(name + digits, ENDING) == 0;
}

bool selection_check_folder(const char *path, struct error *err)
{
    DIR *folder = opendir(path);
    const struct dirent *file = NULL;

    while (folder && (file = readdir(folder)) && !is_ranked(file->d_name))
        continue;

    bool ok = !file || error_set(err, ERROR_INVALID, "%s has %s; --overwrite replaces such files",
                                 path, file->d_name);
    if (folder)
        closedir(folder);
    return ok;
}

static bool remove_ranked(const char *path, struct error *err)
{
    DIR *folder = opendir(path);
    bool ok = folder || error_from_errno(err, "cannot open %s", path);

    for (const struct dirent *file; ok && folder && (file = readdir(folder));)
        ok = !is_ranked(file->d_name) || unlinkat(dirfd(folder), file->d_name, 0) == 0 ||
             error_from_errno(err, "cannot remove %s from %s", file->d_name, path);
    if (folder)
        closedir(folder);
    return ok;
}

static bool write_file(const char *path, const struct buffer *text, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

    if (fd < 0)
        return error_from_errno(err, "cannot create %s", path);

    bool ok = file_write(fd, path, text->data, text->size, err);
    close(fd);
    return ok;
}

bool selection_save_folder(const struct selection *s, const char *path, struct error *err)
{
    int digits = snprintf(NULL, 0, "%zu", s->pick_count);
    struct buffer text = {0};
    bool ok =
        (selection_check_folder(path, err) || session_may_replace(s->pool.session, path, err)) &&
        file_make_folders(path, err) && remove_ranked(path, err);

    for (size_t i = 0; ok && i < s->pick_count; i++)
        ok = pool_fetch(&s->pool, s->pool.programs[s->picks[i].program].text, &text, err) &&
             write_file(path_format("%s/%0*zu" ENDING, path, digits, i + 1).text, &text, err);
    buffer_release(&text);
    return ok;
}
