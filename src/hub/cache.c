/*
 * One model's part of the Hugging Face cache:
 *
 *     models--ORG--NAME/blobs/CHECKSUM          the bytes
 *     models--ORG--NAME/snapshots/COMMIT/FILE   a link to them
 *     models--ORG--NAME/refs/REVISION           the commit that a branch or tag stood for
 *
 * They are written in that order, so a reader needs no lock, and no right to write.
 */
#include "cache.h"

#include "client.h"
#include "environment.h"
#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define WEIGHTS     "model.safetensors"
#define SHARD_INDEX WEIGHTS ".index.json"

/* Fetched where they exist. The weights come last, so a snapshot that has those is whole. */
static const char *const setting_files[] = {"tokenizer_config.json", "special_tokens_map.json",
                                            "added_tokens.json", "modules.json"};
static const char *const module_files[] = {"sentence_bert_config.json",
                                           "sentence_roberta_config.json",
                                           "config_sentence_transformers.json"};

struct pull {
    const char *model;
    const char *revision;
    const atomic_bool *stop;
    char root[PATH_MAX - 4 * HUB_LONGEST_NAME];
    char folder[sizeof "models---" + HUB_LONGEST_NAME];
    char commit[HUB_SHA1_DIGITS + 1];
    bool pinned; /* the hub knows `commit` */
    struct hub_client *client;
};

static char *path_of(char out[PATH_MAX], const struct pull *pull, const char *subfolder,
                     const char *name)
{
    snprintf(out, PATH_MAX, "%s/%s/%s/%s", pull->root, pull->folder, subfolder, name);
    return out;
}

static char *link_path(char out[PATH_MAX], const struct pull *pull, const char *name)
{
    snprintf(out, PATH_MAX, "%s/%s/snapshots/%s/%s", pull->root, pull->folder, pull->commit, name);
    return out;
}

static bool snapshot_has(const struct pull *pull, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return stat(link_path(path, pull, name), &status) == 0 && S_ISREG(status.st_mode);
}

static json_t *snapshot_json(const struct pull *pull, const char *name, struct error *err)
{
    char path[PATH_MAX];
    struct buffer text = {0};
    json_t *root = file_read(link_path(path, pull, name), 16 * MIB, &text, err)
                       ? json_parse(text.data, text.size, &(struct json_limits){32, 500000}, 0, err)
                       : NULL;

    buffer_release(&text);
    if (!root)
        error_prefix(err, "%s", name);
    return root;
}

typedef bool file_getter(struct pull *pull, const char *name, struct error *err);

/* Calls `get` for each shard that the snapshot lacks. With a NULL `get`, any such is a failure. */
static bool complete_shards(struct pull *pull, file_getter *get, struct error *err)
{
    json_t *index = snapshot_json(pull, SHARD_INDEX, err), *value;
    const char *tensor;
    bool ok = index != NULL;

    json_object_foreach (json_object_get(index, "weight_map"), tensor, value) {
        const char *name = json_string_value(value);

        if (ok && !(name && hub_is_words(name, 1)))
            ok =
                error_set(err, ERROR_INVALID, SHARD_INDEX " has no plain file name for %s", tensor);
        ok = ok && (snapshot_has(pull, name) || (get && get(pull, name, err)));
    }
    json_decref(index);
    return ok;
}

/* Sets the commit, if the revision is one or the cache has a ref for it. */
static bool is_cached(struct pull *pull)
{
    const char *revision = pull->revision;
    char path[PATH_MAX];
    struct buffer ref = {0};
    struct error ignored;

    if (!hub_is_hash(revision, HUB_SHA1_DIGITS) &&
        file_read(path_of(path, pull, "refs", revision), KIB, &ref, &ignored)) {
        buffer_truncate(&ref, strcspn(ref.data, "\r\n"));
        revision = ref.data;
    }

    bool found = hub_is_hash(revision, HUB_SHA1_DIGITS);
    if (found)
        memcpy(pull->commit, revision, sizeof pull->commit);
    buffer_release(&ref);
    return found && snapshot_has(pull, "config.json") && snapshot_has(pull, "tokenizer.json") &&
           (snapshot_has(pull, WEIGHTS) || complete_shards(pull, NULL, &ignored));
}

/* Hashes a small file as git does, with a header, and any other with SHA-256. */
static bool blob_checksum(char out[HUB_SHA256_DIGITS + 1], const struct hub_partial *blob,
                          bool as_git, const atomic_bool *stop, struct error *err)
{
    const struct nettle_hash *hash = as_git ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    uint8_t chunk[64 * KIB];

    hash->init(&state);
    if (as_git)
        hash->update(&state, (size_t)sprintf((char *)chunk, "blob %" PRId64, blob->size) + 1,
                     chunk);
    for (size_t done = 0; done < (size_t)blob->size; done += sizeof chunk) {
        size_t size = min_size(sizeof chunk, (size_t)blob->size - done);

        if (!hub_check_stop(stop, err) ||
            !file_read_at(blob->fd, blob->path, chunk, size, done, err))
            return false;
        hash->update(&state, size, chunk);
    }
    hash->digest(&state, hash->digest_size, chunk);
    base16_encode_update(out, hash->digest_size, chunk);
    out[BASE16_ENCODE_LENGTH((size_t)hash->digest_size)] = '\0';
    return true;
}

/* Wrong bytes are ERROR_INVALID. Sets the checksum if the hub gave none. */
static bool blob_verify(const struct hub_partial *blob, struct hub_file *file,
                        const atomic_bool *stop, struct error *err)
{
    char found[sizeof file->checksum];

    if (file->size >= 0 && blob->size != file->size)
        return error_set(err, ERROR_INVALID, "got %" PRId64 " bytes instead of %" PRId64,
                         blob->size, file->size);
    if (!blob_checksum(found, blob, strlen(file->checksum) == HUB_SHA1_DIGITS, stop, err))
        return false;
    if (*file->checksum && strcmp(found, file->checksum) != 0)
        return error_set(err, ERROR_INVALID, "the checksum is %s instead of %s", found,
                         file->checksum);
    memcpy(file->checksum, found, strlen(found) + 1);
    return true;
}

static bool blob_open(struct hub_partial *blob, const char *path, int flags, struct error *err)
{
    *blob = (struct hub_partial){.fd = open(path, flags | O_CLOEXEC, 0666), .path = path};
    if (blob->fd < 0)
        return error_from_errno(err, "cannot open %s", path);
    blob->size = lseek(blob->fd, 0, SEEK_END);
    return true;
}

static bool blob_is_cached(const struct pull *pull, struct hub_file *file)
{
    char path[PATH_MAX];
    struct hub_partial blob;
    struct error ignored;

    if (!*file->checksum ||
        !blob_open(&blob, path_of(path, pull, "blobs", file->checksum), O_RDONLY, &ignored))
        return false;

    bool valid = blob_verify(&blob, file, pull->stop, &ignored);
    close(blob.fd);
    return valid;
}

static bool blob_fetch(const struct pull *pull, struct hub_file *file, struct hub_partial *partial,
                       struct error *err)
{
    for (bool last_try = false;; last_try = true) {
        if (hub_client_fetch(pull->client, file, partial, err) &&
            blob_verify(partial, file, pull->stop, err))
            return true;
        if (last_try || err->kind != ERROR_INVALID)
            return false;
        /* The bad bytes may be ones that a crash left behind. */
        log_warning("%s: %s; starting again", file->name, err->message);
        if (!hub_partial_empty(partial, err))
            return false;
    }
}

/* A blob gets its name, which is its checksum, only once it matches that. */
static bool blob_download(const struct pull *pull, struct hub_file *file, struct error *err)
{
    char partial_path[PATH_MAX], path[PATH_MAX];
    struct hub_partial partial;

    if (!*file->checksum)
        log_warning("%s: the hub gives no checksum, so only the length is checked", file->name);

    /* Hugging Face's own tools do not take our lock, so they must not share this name. */
    snprintf(partial_path, PATH_MAX, "%s/%s/blobs/%s.syzencoder.incomplete", pull->root,
             pull->folder, *file->checksum ? file->checksum : basename(file->name));
    if (!blob_open(&partial, partial_path, O_RDWR | O_CREAT | O_APPEND, err))
        return false;

    bool ok =
        blob_fetch(pull, file, &partial, err) &&
        file_commit(partial.fd, partial_path, path_of(path, pull, "blobs", file->checksum), err);
    if (!ok && err->kind == ERROR_INVALID)
        unlink(partial_path);
    close(partial.fd);
    return ok;
}

static bool blob_link(const struct pull *pull, const struct hub_file *file, struct error *err)
{
    char path[PATH_MAX];
    char target[sizeof "../../../blobs/" + sizeof file->checksum];

    snprintf(target, sizeof target, "%s../../blobs/%s", strchr(file->name, '/') ? "../" : "",
             file->checksum);
    unlink(link_path(path, pull, file->name));
    /* Another tool may have just made the same link. */
    return symlink(target, path) == 0 || errno == EEXIST ||
           error_from_errno(err, "cannot create the link %s", path);
}

/* Later files come from the first one's commit, in case the branch moves meanwhile. */
static void choose_commit(struct pull *pull, const struct hub_file *first)
{
    const char *commit =
        hub_is_hash(pull->revision, HUB_SHA1_DIGITS) ? pull->revision : first->commit;
    struct digest digest = digest_of(pull->revision, strlen(pull->revision));
    char made_up[DIGEST_HEX_SIZE];

    /* A mirror that names no commit still needs a snapshot, which no real commit will share. */
    digest_to_hex(made_up, &digest);
    pull->pinned = *commit != '\0';
    memcpy(pull->commit, pull->pinned ? commit : made_up, HUB_SHA1_DIGITS);
}

static bool describe(struct pull *pull, struct hub_file *file, const char *name, struct error *err)
{
    *file = (struct hub_file){
        .model = pull->model,
        .revision = pull->pinned ? pull->commit : pull->revision,
        .name = name,
    };
    return hub_client_describe(pull->client, file, err) || error_prefix(err, "%s", name);
}

static bool download_file(struct pull *pull, struct hub_file *file, struct error *err)
{
    char path[PATH_MAX];

    if (pull->pinned) {
        if (snapshot_has(pull, file->name))
            return true;
        file->revision = pull->commit;
    }
    return (file_make_folders_for(link_path(path, pull, file->name), err) &&
            file_make_folders(path_of(path, pull, "blobs", ""), err) &&
            (blob_is_cached(pull, file) || blob_download(pull, file, err)) &&
            blob_link(pull, file, err)) ||
           error_prefix(err, "%s", file->name);
}

static bool get_required(struct pull *pull, const char *name, struct error *err)
{
    struct hub_file file;

    return describe(pull, &file, name, err) && download_file(pull, &file, err);
}

static bool get_optional(struct pull *pull, const char *name, struct error *err)
{
    struct hub_file file;

    return describe(pull, &file, name, err) ? download_file(pull, &file, err) : file.absent;
}

static bool get_config(struct pull *pull, struct error *err)
{
    struct hub_file file;

    if (!describe(pull, &file, "config.json", err))
        return false;
    choose_commit(pull, &file);
    return download_file(pull, &file, err);
}

/* If the hub lacks `name` but has `other`, the error says how to convert that with `class`. */
static bool refuse_absent(struct pull *pull, const char *name, const char *other, const char *class,
                          struct error *err)
{
    struct hub_file file;
    struct error ignored;

    if (!describe(pull, &file, other, &ignored))
        return error_set(err, ERROR_NOT_FOUND, "%s: the model has no such file", name);
    return error_set(err, ERROR_INVALID,
                     "it has %s and no %s: convert it into a folder by "
                     "%s.from_pretrained('%s').save_pretrained(DIR)",
                     other, name, class, pull->model);
}

static bool get_tokenizer(struct pull *pull, struct error *err)
{
    return get_optional(pull, "tokenizer.json", err) &&
           (snapshot_has(pull, "tokenizer.json") ||
            refuse_absent(pull, "tokenizer.json", "vocab.json", "AutoTokenizer", err));
}

static bool get_modules(struct pull *pull, struct error *err)
{
    json_t *modules = snapshot_json(pull, "modules.json", err);
    char name[HUB_LONGEST_NAME + sizeof "/config.json"];
    bool ok = modules != NULL;

    for (size_t i = 0; ok && i < COUNT_OF(module_files); i++)
        ok = get_optional(pull, module_files[i], err);
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const char *path = json_string_value(json_object_get(json_array_get(modules, i), "path"));

        if (path && hub_is_words(path, 1)) {
            snprintf(name, sizeof name, "%s/config.json", path);
            ok = get_optional(pull, name, err);
        }
    }
    json_decref(modules);
    return ok;
}

static bool get_settings(struct pull *pull, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(setting_files); i++) {
        if (!get_optional(pull, setting_files[i], err))
            return false;
    }
    return !snapshot_has(pull, "modules.json") || get_modules(pull, err);
}

static bool get_weights(struct pull *pull, struct error *err)
{
    if (!get_optional(pull, WEIGHTS, err))
        return false;
    if (snapshot_has(pull, WEIGHTS))
        return true;
    if (!get_optional(pull, SHARD_INDEX, err))
        return false;
    return snapshot_has(pull, SHARD_INDEX)
               ? complete_shards(pull, get_required, err)
               : refuse_absent(pull, WEIGHTS, "pytorch_model.bin", "AutoModel", err);
}

static bool download_files(struct pull *pull, struct error *err)
{
    char ref[PATH_MAX];

    pull->client = hub_client_new(pull->stop, err);
    log_info("fetching %s into %s", pull->model, pull->root);

    bool ok = pull->client && get_config(pull, err) && get_tokenizer(pull, err) &&
              get_settings(pull, err) && get_weights(pull, err);
    hub_client_free(pull->client);
    if (!ok || strcmp(pull->revision, pull->commit) == 0)
        return ok;
    return file_make_folders_for(path_of(ref, pull, "refs", pull->revision), err) &&
           file_replace(ref, pull->commit, strlen(pull->commit), err);
}

/* The kernel drops the lock with its holder, so a killed download leaves none behind. */
static bool wait_for_lock(int fd, const char *path, const atomic_bool *stop, struct error *err)
{
    for (bool first = true; flock(fd, LOCK_EX | LOCK_NB) != 0; first = false) {
        if (errno != EWOULDBLOCK)
            return error_from_errno(err, "cannot lock %s", path);
        if (first)
            log_info("waiting for another process that is downloading this model");
        if (!hub_sleep(0.1, stop, err))
            return false;
    }
    return true;
}

static bool download_under_lock(struct pull *pull, struct error *err)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/.locks/%s/syzencoder.lock", pull->root, pull->folder);
    if (!file_make_folders_for(path, err))
        return false;

    int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return error_from_errno(err, "cannot create %s", path);

    /* The process that held the lock may have downloaded everything. */
    bool ok = wait_for_lock(lock, path, pull->stop, err) &&
              (is_cached(pull) || download_files(pull, err));
    close(lock);
    return ok;
}

static bool download(struct pull *pull, struct error *err)
{
    const char *offline = hub_offline_variable();

    if (!hub_check_stop(pull->stop, err))
        return false;
    if (offline)
        return error_set(err, ERROR_NOT_FOUND,
                         "%s is not a folder, its revision %s is not in %s, and %s "
                         "forbids a download",
                         pull->model, pull->revision, pull->root, offline);
    return download_under_lock(pull, err) || error_prefix(err, "cannot download %s", pull->model);
}

bool hub_file_has_digest(const char *path, const char *fingerprint)
{
    char blob[PATH_MAX], found[DIGEST_HEX_SIZE];
    struct digest digest;
    struct error ignored;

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

/* `snapshot` is ROOT/FOLDER/snapshots/COMMIT. Sets the folder and the commit. */
static bool snapshot_has_weights(struct pull *pull, const char *snapshot, const char *fingerprint)
{
    size_t length = (size_t)(basename(snapshot) - snapshot) - strlen("/snapshots/");
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%.*s", (int)length, snapshot);
    snprintf(pull->folder, sizeof pull->folder, "%s", basename(path));
    pull->revision = basename(snapshot);
    return is_cached(pull) &&
           hub_file_has_digest(link_path(path, pull, "model.safetensors"), fingerprint);
}

static char *model_of_folder(const char *folder, struct error *err)
{
    const char *owner = folder + strlen("models--"), *joint = strstr(owner, "--");

    return joint ? memory_format(err, "%.*s/%s", (int)(joint - owner), owner, joint + 2)
                 : memory_format(err, "%s", owner);
}

bool hub_cache_find(const char *fingerprint, char **model, char **revision, struct error *err)
{
    /* Of snapshots with the same weights, the default model's comes first. */
    static const char *const commits[] = {HUB_DEFAULT_REVISION, "*"};
    struct pull pull = {0};
    char pattern[PATH_MAX];
    bool found = false;

    for (size_t i = 0;
         !found && i < COUNT_OF(commits) && hub_find_cache(pull.root, sizeof pull.root, err); i++) {
        glob_t snapshots = {0};

        snprintf(pattern, sizeof pattern, "%s/models--*/snapshots/%s", pull.root, commits[i]);
        glob(pattern, 0, NULL, &snapshots);
        for (size_t k = 0; !found && k < snapshots.gl_pathc; k++)
            found = snapshot_has_weights(&pull, snapshots.gl_pathv[k], fingerprint);
        globfree(&snapshots);
    }
    if (!found)
        return true;
    *model = model_of_folder(pull.folder, err);
    *revision = memory_format(err, "%s", pull.commit);
    return *model && *revision;
}

char *hub_cache_pull(const char *model, const char *revision, const atomic_bool *stop,
                     struct error *err)
{
    struct pull pull = {.model = model, .revision = revision, .stop = stop};
    int owner = (int)strcspn(model, "/");
    char path[PATH_MAX];

    if (model[owner])
        snprintf(pull.folder, sizeof pull.folder, "models--%.*s--%s", owner, model,
                 model + owner + 1);
    else
        snprintf(pull.folder, sizeof pull.folder, "models--%s", model);
    if (!hub_find_cache(pull.root, sizeof pull.root, err) ||
        !(is_cached(&pull) || download(&pull, err)))
        return NULL;
    return memory_format(err, "%s", path_of(path, &pull, "snapshots", pull.commit));
}
