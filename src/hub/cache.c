#include "cache.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/hub/hub.h"

#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

bool hub_is_words(const char *text, size_t most)
{
    size_t words = 1;

    for (const char *c = text;; c++) {
        bool starts_word = c == text || c[-1] == '/';

        if (isalnum((unsigned char)*c) || *c == '_')
            continue;
        if (starts_word || !strchr("./-", *c))
            return false;
        if (!*c)
            return words <= most && c - text <= HUB_LONGEST_NAME;
        words += *c == '/';
    }
}

char *snapshot_path(char out[PATH_MAX], const struct snapshot *snapshot, const char *subfolder,
                    const char *name)
{
    snprintf(out, PATH_MAX, "%s/%s/%s/%s", snapshot->root, snapshot->folder, subfolder, name);
    return out;
}

char *snapshot_file(char out[PATH_MAX], const struct snapshot *snapshot, const char *name)
{
    snprintf(out, PATH_MAX, "%s/%s/snapshots/%s/%s", snapshot->root, snapshot->folder,
             snapshot->commit, name);
    return out;
}

bool snapshot_has(const struct snapshot *snapshot, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return stat(snapshot_file(path, snapshot, name), &status) == 0 && S_ISREG(status.st_mode);
}

json_t *snapshot_json(const struct snapshot *snapshot, const char *name, struct error *err)
{
    char path[PATH_MAX];
    struct buffer text = {0};
    json_t *root = file_read(snapshot_file(path, snapshot, name), 16 * MIB, &text, err)
                       ? json_parse(text.data, text.size, &(struct json_limits){32, 500000}, 0, err)
                       : NULL;

    buffer_release(&text);
    if (!root)
        error_prefix(err, "%s", name);
    return root;
}

bool snapshot_complete_shards(const struct snapshot *snapshot,
                              bool (*fetch)(void *data, const char *name, struct error *err),
                              void *data, struct error *err)
{
    json_t *index = snapshot_json(snapshot, HUB_SHARD_INDEX, err), *value;
    const char *tensor;
    bool ok = index != NULL;

    json_object_foreach (json_object_get(index, "weight_map"), tensor, value) {
        const char *shard = json_string_value(value);

        if (!shard || !hub_is_words(shard, 1))
            ok = error_set(err, ERROR_INVALID, HUB_SHARD_INDEX " has no plain file name for %s",
                           tensor);
        else if (ok && !snapshot_has(snapshot, shard))
            ok = fetch && fetch(data, shard, err);
    }
    json_decref(index);
    return ok;
}

bool snapshot_is_whole(struct snapshot *snapshot)
{
    const char *revision = snapshot->revision;
    char path[PATH_MAX];
    struct buffer ref = {0};
    struct error ignored;

    if (!hub_is_hash(revision, HUB_SHA1_DIGITS) &&
        file_read(snapshot_path(path, snapshot, "refs", revision), KIB, &ref, &ignored)) {
        buffer_truncate(&ref, strcspn(ref.data, "\r\n"));
        revision = ref.data;
    }

    bool found = hub_is_hash(revision, HUB_SHA1_DIGITS);
    if (found)
        memcpy(snapshot->commit, revision, sizeof snapshot->commit);
    buffer_release(&ref);
    return found && snapshot_has(snapshot, "config.json") &&
           snapshot_has(snapshot, "tokenizer.json") &&
           (snapshot_has(snapshot, HUB_WEIGHTS) ||
            snapshot_complete_shards(snapshot, NULL, NULL, &ignored));
}

bool hub_has_weights(const char *folder, const char *fingerprint)
{
    char path[PATH_MAX], blob[PATH_MAX], found[DIGEST_HEX_SIZE];
    struct digest digest;
    struct error ignored;

    snprintf(path, sizeof path, "%s/" HUB_WEIGHTS, folder);
    /* A large file's blob is named by its digest, which saves reading gigabytes of other models. */
    if (realpath(path, blob) && hub_is_hash(basename(blob), HUB_SHA256_DIGITS))
        return strcmp(basename(blob), fingerprint) == 0;

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool readable = fd >= 0 && digest_of_file(&digest, fd, path, &ignored);
    if (fd >= 0)
        close(fd);
    if (readable)
        digest_to_hex(found, &digest);
    return readable && strcmp(found, fingerprint) == 0;
}

/* `path` is ROOT/FOLDER/snapshots/COMMIT. Sets the folder and the commit. */
static bool read_snapshot(struct snapshot *snapshot, const char *path)
{
    const char *commit = basename(path), *end = commit - strlen("/snapshots/");
    const char *folder = (const char *)memrchr(path, '/', (size_t)(end - path)) + 1;

    snprintf(snapshot->folder, sizeof snapshot->folder, "%.*s", (int)(end - folder), folder);
    snapshot->revision = commit;
    return snapshot_is_whole(snapshot);
}

bool hub_cache_find(const char *fingerprint, char **model, char **revision, struct error *err)
{
    /* Of snapshots with the same weights, the default model's comes first. */
    static const char *const commits[] = {HUB_DEFAULT_REVISION, "*"};
    char pattern[PATH_MAX];
    struct snapshot snapshot;
    glob_t paths = {0};
    bool found = false;

    if (!hub_find_cache(&snapshot, err))
        return true;
    for (size_t i = 0; i < COUNT_OF(commits); i++) {
        snprintf(pattern, sizeof pattern, "%s/models--*/snapshots/%s", snapshot.root, commits[i]);
        glob(pattern, i > 0 ? GLOB_APPEND : 0, NULL, &paths);
    }
    for (size_t i = 0; !found && i < paths.gl_pathc; i++)
        found = read_snapshot(&snapshot, paths.gl_pathv[i]) &&
                hub_has_weights(paths.gl_pathv[i], fingerprint);
    globfree(&paths);
    if (!found)
        return true;

    const char *owner = snapshot.folder + strlen("models--"), *joint = strstr(owner, "--");
    *model = joint ? memory_format(err, "%.*s/%s", (int)(joint - owner), owner, joint + 2)
                   : memory_format(err, "%s", owner);
    *revision = memory_format(err, "%s", snapshot.commit);
    return *model && *revision;
}
