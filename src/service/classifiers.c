#include "syzencoder/service/classifiers.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/list.h"
#include "syzencoder/base/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".safetensors"

struct entry {
    struct list link;
    char name[CLASSIFIER_NAME_SIZE];
    char *path;
    struct stat loaded;         /* the file that `serving` came from */
    struct classifier *serving; /* NULL if no file of this name has been accepted */
    struct error refusal;       /* why, if `serving` is NULL */
};

/* A change holds `changing` throughout, and `lock` only to publish. A reader takes `lock` alone. */
struct classifiers {
    struct engine *engine;
    struct model *model;
    const char *folder;
    pthread_mutex_t changing;
    pthread_mutex_t lock;
    struct list entries; /* in order of name */

    char deleted[CLASSIFIER_MOST_DELETIONS][CLASSIFIER_NAME_SIZE]; /* a ring; some are blank */
    size_t deletion_count;                                         /* ever made */

    classifier_explainer *explain;
    void *explain_data;
};

static struct entry *find_entry(const struct classifiers *set, const char *name)
{
    list_for_each (node, &set->entries) {
        struct entry *entry = CONTAINER_OF(node, struct entry, link);

        if (strcmp(entry->name, name) == 0)
            return entry;
    }
    return NULL;
}

static struct entry *entry_new(const struct classifiers *set, const char *name, struct error *err)
{
    struct entry *entry =
        classifier_check_name(name, err) ? memory_new(1, sizeof *entry, err) : NULL;

    if (!entry)
        return NULL;
    list_init(&entry->link);
    snprintf(entry->name, sizeof entry->name, "%s", name);
    entry->path = memory_format(err, "%s/%s" SUFFIX, set->folder, name);
    if (!entry->path) {
        free(entry);
        return NULL;
    }
    return entry;
}

static void entry_discard(struct classifiers *set, struct entry *entry)
{
    if (!entry)
        return;
    pthread_mutex_lock(&set->lock);
    list_remove(&entry->link);
    pthread_mutex_unlock(&set->lock);
    classifier_drop(entry->serving);
    free(entry->path);
    free(entry);
}

static char *find_deletion(struct classifiers *set, const char *name)
{
    for (size_t i = 0; i < min_size(set->deletion_count, CLASSIFIER_MOST_DELETIONS); i++) {
        if (strcmp(set->deleted[i], name) == 0)
            return set->deleted[i];
    }
    return NULL;
}

void classifiers_note_deletion(struct classifiers *set, const char *name)
{
    pthread_mutex_lock(&set->lock);

    const struct entry *entry = find_entry(set, name);
    if (!(entry && entry->serving) && !find_deletion(set, name))
        snprintf(set->deleted[set->deletion_count++ % CLASSIFIER_MOST_DELETIONS],
                 CLASSIFIER_NAME_SIZE, "%s", name);
    pthread_mutex_unlock(&set->lock);
}

void classifiers_visit_deletions(struct classifiers *set,
                                 void (*visit)(const char *name, void *data), void *data)
{
    pthread_mutex_lock(&set->lock);
    for (size_t i = 0; i < CLASSIFIER_MOST_DELETIONS; i++) {
        if (*set->deleted[i])
            visit(set->deleted[i], data);
    }
    pthread_mutex_unlock(&set->lock);
}

static const char *marker_path(char path[PATH_MAX], const struct classifiers *set, const char *name,
                               const char *version)
{
    snprintf(path, PATH_MAX, "%s/%s.%s.no-skip", set->folder, name, version);
    return path;
}

void classifiers_suspend_skip(struct classifiers *set, const char *name, const char *version,
                              bool suspended)
{
    struct classifier *serving = classifiers_peek(set, name);
    bool serves = serving && strcmp(serving->version, version) == 0;
    bool changed = !serves || atomic_exchange(&serving->skip_suspended, suspended) != suspended;
    char path[PATH_MAX];

    classifier_drop(serving);
    if (!changed || !set->folder)
        return;
    marker_path(path, set, name, version);

    int fd = suspended ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd >= 0)
        close(fd);
    else if (suspended || (unlink(path) != 0 && errno != ENOENT))
        log_warning("cannot change %s: %s", path, strerror(errno));
}

/* Call it when the entry's version stops serving for good. */
static void remove_marker(const struct classifiers *set, const struct entry *entry)
{
    char path[PATH_MAX];

    if (entry && entry->serving && entry->serving->skip_suspended)
        unlink(marker_path(path, set, entry->name, entry->serving->version));
}

static void entry_publish(struct classifiers *set, struct entry *entry)
{
    struct entry *old = find_entry(set, entry->name);
    struct list *place = set->entries.next;

    while (place != &set->entries &&
           strcmp(CONTAINER_OF(place, struct entry, link)->name, entry->name) <= 0)
        place = place->next;
    pthread_mutex_lock(&set->lock);
    if (old)
        list_remove(&old->link);
    list_append(place, &entry->link);

    char *deletion = find_deletion(set, entry->name);
    if (deletion && entry->serving)
        *deletion = '\0';
    pthread_mutex_unlock(&set->lock);
    if (old && old->serving && entry->serving &&
        strcmp(old->serving->version, entry->serving->version) != 0)
        remove_marker(set, old);
    entry_discard(set, old);
    if (entry->serving)
        log_info("serving the classifier %s", entry->name);
}

static bool entry_load(struct classifiers *set, struct entry *entry, const char *path,
                       struct error *err)
{
    const char *file_name = strrchr(entry->path, '/') + 1;
    char marker[PATH_MAX];

    if (stat(path, &entry->loaded) != 0)
        return error_from_errno(err, "cannot open %s", file_name);
    entry->serving = classifier_load(set->engine, set->model, entry->name, path, file_name, err);
    if (!entry->serving)
        return false;
    marker_path(marker, set, entry->name, entry->serving->version);
    entry->serving->skip_suspended = access(marker, F_OK) == 0;
    return true;
}

static bool entry_is_current(const struct entry *entry)
{
    struct stat now;

    return entry && entry->serving && stat(entry->path, &now) == 0 &&
           file_is_same(&now, &entry->loaded) && now.st_size == entry->loaded.st_size &&
           memcmp(&now.st_ctim, &entry->loaded.st_ctim, sizeof now.st_ctim) == 0;
}

static void refresh_entry(struct classifiers *set, const char *name)
{
    struct entry *old = find_entry(set, name);
    struct error err;

    if (entry_is_current(old))
        return;

    struct entry *entry = entry_new(set, name, &err);
    if (entry && entry_load(set, entry, entry->path, &err)) {
        entry_publish(set, entry);
        return;
    }
    log_error("refused the classifier %s: %s", name, err.message);
    if (entry && !(old && old->serving)) {
        entry->refusal = err;
        entry_publish(set, entry);
    } else {
        entry_discard(set, entry);
    }
}

static void scan_file(struct classifiers *set, DIR *folder, const char *file_name)
{
    size_t length = strlen(file_name);
    size_t stem = length - min_size(length, strlen(SUFFIX));
    char name[NAME_MAX + 1];

    if (strcmp(file_name + stem, SUFFIX) != 0) {
        file_sweep(dirfd(folder), file_name);
    } else if (file_name[0] != '.') {
        snprintf(name, sizeof name, "%.*s", (int)stem, file_name);
        refresh_entry(set, name);
    }
}

static void forget_missing(struct classifiers *set)
{
    list_for_each (node, &set->entries) {
        struct entry *entry = CONTAINER_OF(node, struct entry, link);

        if (access(entry->path, F_OK) != 0 && errno == ENOENT) {
            log_info("the classifier %s is gone", entry->name);
            entry_discard(set, entry);
        }
    }
}

bool classifiers_scan(struct classifiers *set, struct error *err)
{
    if (!set->folder)
        return true;

    DIR *folder = opendir(set->folder);
    if (!folder)
        return error_from_errno(err, "cannot read the classifier folder %s", set->folder);
    pthread_mutex_lock(&set->changing);
    for (const struct dirent *file; (file = readdir(folder));)
        scan_file(set, folder, file->d_name);
    forget_missing(set);
    pthread_mutex_unlock(&set->changing);
    closedir(folder);
    return true;
}

void classifiers_refresh(struct classifiers *set, const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s" SUFFIX, set->folder, name);
    pthread_mutex_lock(&set->changing);
    if (access(path, F_OK) == 0)
        refresh_entry(set, name);
    pthread_mutex_unlock(&set->changing);
}

static struct entry *entry_to_change(struct classifiers *set, const char *name, struct error *err)
{
    if (set->folder)
        return entry_new(set, name, err);
    error_set(err, ERROR_FORBIDDEN, "classifiers cannot be changed without --classifier-dir");
    return NULL;
}

/* The inode's number makes a name that no other such file has. */
static bool set_aside(const char *path, struct error *err)
{
    char aside[PATH_MAX];
    struct stat status;

    if (lstat(path, &status) != 0)
        return true;
    snprintf(aside, sizeof aside, "%s.aside-%ju", path, (uintmax_t)status.st_ino);
    if (rename(path, aside) != 0)
        return error_from_errno(err, "cannot rename %s", path);
    log_warning("%s was in the way, and is now %s", path, aside);
    return true;
}

/* In a private folder, such as a state folder, files are private too. */
static void match_folder_mode(const struct classifiers *set, int fd)
{
    struct stat folder;

    if (stat(set->folder, &folder) == 0 && !(folder.st_mode & (S_IRWXG | S_IRWXO)))
        fchmod(fd, 0600);
}

static bool entry_save(struct classifiers *set, struct entry *entry, const void *bytes, size_t size,
                       const struct classifier_change *change, struct error *err)
{
    struct staged_file staged;
    bool ok = file_stage(&staged, entry->path, bytes, size, err);

    if (ok)
        match_folder_mode(set, staged.fd);
    ok = ok && entry_load(set, entry, staged.path, err);
    if (ok && change) {
        bool replaceable = !change->keep_old && entry_is_current(find_entry(set, entry->name));

        ok = change->commit(entry->serving, change->data, err) &&
             (replaceable || set_aside(entry->path, err));
    }
    ok = ok && file_publish(&staged, entry->path, err);

    /* Renaming changed the file's time. */
    if (ok)
        fstat(staged.fd, &entry->loaded);
    /* A folder that has gone is our failure, and nothing that the client named. */
    else if (err->kind == ERROR_NOT_FOUND)
        err->kind = ERROR_SYSTEM;
    file_unstage(&staged);
    return ok;
}

struct classifier *classifiers_put(struct classifiers *set, const char *name, const void *bytes,
                                   size_t size, const struct classifier_change *change,
                                   struct error *err)
{
    struct entry *entry = entry_to_change(set, name, err);
    struct classifier *classifier = NULL;

    pthread_mutex_lock(&set->changing);
    if (entry && entry_save(set, entry, bytes, size, change, err)) {
        classifier = classifier_hold(entry->serving);
        entry_publish(set, entry);
    } else {
        entry_discard(set, entry);
    }
    pthread_mutex_unlock(&set->changing);
    return classifier;
}

bool classifiers_delete(struct classifiers *set, const char *name, struct error *err)
{
    struct entry *named = entry_to_change(set, name, err);

    if (!named)
        return false;
    pthread_mutex_lock(&set->changing);

    struct entry *entry = find_entry(set, name);
    bool ok = file_remove(named->path, err);
    /* Another replica may have removed the file first. */
    if (!ok && err->kind == ERROR_NOT_FOUND)
        ok = entry || error_set(err, ERROR_NOT_FOUND, "there is no classifier named %s", name);
    if (ok) {
        log_info("deleted the classifier %s", name);
        remove_marker(set, entry);
        entry_discard(set, entry);
        classifiers_note_deletion(set, name);
    }
    pthread_mutex_unlock(&set->changing);
    entry_discard(set, named);
    return ok;
}

struct classifier *classifiers_find(struct classifiers *set, const char *name, struct error *err)
{
    struct classifier *classifier = NULL;

    if (!classifier_check_name(name, err))
        return NULL;
    pthread_mutex_lock(&set->lock);

    const struct entry *entry = find_entry(set, name);
    if (!entry)
        error_set(err, ERROR_NOT_FOUND, "there is no classifier named %s", name);
    else if (!entry->serving)
        error_set(err, ERROR_NOT_FOUND, "the classifier was refused: %s", entry->refusal.message);
    else
        classifier = classifier_hold(entry->serving);
    pthread_mutex_unlock(&set->lock);
    if (!entry && set->explain)
        set->explain(name, set->explain_data, err);
    return classifier;
}

struct classifier *classifiers_peek(struct classifiers *set, const char *name)
{
    pthread_mutex_lock(&set->lock);

    const struct entry *entry = find_entry(set, name);
    struct classifier *classifier =
        entry && entry->serving ? classifier_hold(entry->serving) : NULL;
    pthread_mutex_unlock(&set->lock);
    return classifier;
}

void classifiers_on_absence(struct classifiers *set, classifier_explainer *explain, void *data)
{
    set->explain = explain;
    set->explain_data = data;
}

void classifiers_visit(struct classifiers *set,
                       void (*visit)(const struct classifier *classifier, void *data), void *data)
{
    pthread_mutex_lock(&set->lock);
    list_for_each (node, &set->entries) {
        const struct entry *entry = CONTAINER_OF(node, struct entry, link);

        if (entry->serving)
            visit(entry->serving, data);
    }
    pthread_mutex_unlock(&set->lock);
}

struct classifiers *classifiers_new(struct engine *engine, struct model *model, const char *folder,
                                    struct error *err)
{
    struct classifiers *set = memory_new(1, sizeof *set, err);

    if (!set)
        return NULL;
    set->engine = engine;
    set->model = model;
    set->folder = folder;
    pthread_mutex_init(&set->changing, NULL);
    pthread_mutex_init(&set->lock, NULL);
    list_init(&set->entries);
    return set;
}

const char *classifiers_folder(const struct classifiers *set)
{
    return set->folder;
}

void classifiers_free(struct classifiers *set)
{
    if (!set)
        return;
    list_for_each (node, &set->entries)
        entry_discard(set, CONTAINER_OF(node, struct entry, link));
    pthread_mutex_destroy(&set->lock);
    pthread_mutex_destroy(&set->changing);
    free(set);
}
