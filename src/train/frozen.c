#include "syzencoder/train/frozen.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/formats/crc.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

/* The file is this, and then each example's rows and their CRC-32, in the order of adding. */
struct frozen_header {
    char format[32];
    struct digest identity;
};

struct frozen_cache {
    const struct model_config *config;
    size_t layers;
    char *name; /* for messages */
    int fd;
    size_t check_size; /* of a CRC, or 0 in a file of version 1 */
    uint64_t size;     /* of the file */
    uint64_t *offsets; /* [count], by an example's number; 0 for one that is not there */
    size_t count, capacity;
};

static bool keeps_means(const struct frozen_cache *cache)
{
    return cache->layers == cache->config->layers;
}

static size_t bytes_of(const struct frozen_cache *cache, const struct example *example)
{
    return (keeps_means(cache) ? 1 : example->count) * cache->config->hidden * sizeof(float);
}

static size_t stored_size(const struct frozen_cache *cache, const struct example *example)
{
    return bytes_of(cache, example) + cache->check_size;
}

/* It starts from the offset, so that rows in the wrong place fail it too. */
static uint32_t checksum(const float *rows, size_t bytes, uint64_t offset)
{
    return crc_extend((uint32_t)offset, rows, bytes);
}

static bool read_rows(const struct frozen_cache *cache, float *rows, size_t bytes, uint64_t offset,
                      struct error *err)
{
    uint32_t stored = 0;

    return file_read_at(cache->fd, cache->name, rows, bytes, offset, err) &&
           file_read_at(cache->fd, cache->name, &stored, cache->check_size, offset + bytes, err) &&
           (cache->check_size == 0 || stored == checksum(rows, bytes, offset) ||
            error_set(err, ERROR_SYSTEM, "%s is damaged at byte %ju", cache->name,
                      (uintmax_t)offset));
}

static bool write_rows(const struct frozen_cache *cache, const float *rows, size_t bytes,
                       uint64_t *offset, struct error *err)
{
    uint32_t crc = checksum(rows, bytes, *offset);

    *offset += bytes + cache->check_size;
    return file_write(cache->fd, cache->name, rows, bytes, err) &&
           file_write(cache->fd, cache->name, &crc, cache->check_size, err);
}

static bool holds(const struct frozen_cache *cache, const struct example *example)
{
    return example->number < cache->count && cache->offsets[example->number] > 0;
}

/* Gives the example the next bytes of the file. */
static bool place(struct frozen_cache *cache, const struct example *example, struct error *err)
{
    uint64_t *offsets =
        memory_grow(cache->offsets, &cache->capacity, example->number + 1, sizeof *offsets, err);

    if (!offsets)
        return false;
    cache->offsets = offsets;
    while (cache->count <= example->number)
        offsets[cache->count++] = 0;
    offsets[example->number] = cache->size;
    cache->size += stored_size(cache, example);
    return true;
}

/* Places the examples at the start of `rest` that the file has whole and sound, and takes them. */
static bool adopt(struct frozen_cache *cache, struct example_iterator *rest, struct error *err)
{
    float *rows = memory_new(cache->config->max_tokens, cache->config->hidden * sizeof *rows, err);
    bool ok = rows != NULL;
    struct error ignored;

    for (; ok && examples_left(*rest) > 0; rest->next++) {
        const struct example *example = rest->at(rest->collection, rest->next);

        if (!read_rows(cache, rows, bytes_of(cache, example), cache->size, &ignored))
            break;
        ok = place(cache, example, err);
    }
    free(rows);
    return ok;
}

/* Leaves the file ending after the last example that it adopts. One of version 1 stays so. */
static bool recover(struct frozen_cache *cache, const struct digest *identity,
                    struct example_iterator *rest, struct error *err)
{
    struct frozen_header wanted = {"syzencoder-frozen 2\n", *identity};
    struct frozen_header older = {"syzencoder-frozen 1\n", *identity}, found = {0};
    bool has_header = pread(cache->fd, &found, sizeof found, 0) == sizeof found;
    bool is_older = has_header && memcmp(&found, &older, sizeof older) == 0;
    bool same = is_older || (has_header && memcmp(&found, &wanted, sizeof wanted) == 0);

    if (is_older)
        cache->check_size = 0;
    if (same && !adopt(cache, rest, err))
        return false;
    if (ftruncate(cache->fd, same ? (off_t)cache->size : 0) != 0)
        return error_from_errno(err, "cannot write %s", cache->name);
    return same || file_write(cache->fd, cache->name, &wanted, sizeof wanted, err);
}

struct frozen_cache *frozen_cache_new(const struct model_config *config, size_t layers,
                                      struct error *err)
{
    struct frozen_cache *cache = memory_new(1, sizeof *cache, err);

    if (cache)
        *cache = (struct frozen_cache){config, layers, .fd = -1, .check_size = sizeof(uint32_t),
                                       .size = sizeof(struct frozen_header)};
    return cache;
}

/* Without a path, the file is an anonymous one in memory. */
bool frozen_cache_open(struct frozen_cache *cache, const char *path, const struct digest *identity,
                       struct example_iterator *rest, struct error *err)
{
    cache->name = memory_format(err, "%s", path ? path : "the frozen layers' cache");
    if (!cache->name)
        return false;
    cache->fd = path ? open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)
                     : memfd_create("frozen", MFD_CLOEXEC);
    if (cache->fd < 0)
        return error_from_errno(err, "cannot create %s", cache->name);
    if (flock(cache->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_from_errno(err, "another run is using %s", cache->name);
    return recover(cache, identity, rest, err);
}

void frozen_cache_free(struct frozen_cache *cache)
{
    if (!cache)
        return;
    if (cache->fd >= 0)
        close(cache->fd);
    free(cache->offsets);
    free(cache->name);
    free(cache);
}

uint64_t frozen_cache_size_with(const struct frozen_cache *cache, struct example_iterator examples)
{
    uint64_t size = cache->size;

    for (const struct example *example; (example = examples_next(&examples));)
        size += holds(cache, example) ? 0 : stored_size(cache, example);
    return size;
}

/* Refills `batch` with the next examples that the cache lacks, and places them. */
static bool fill_batch(struct frozen_cache *cache, struct batch *batch,
                       struct example_iterator *rest, struct error *err)
{
    batch_clear(batch);
    for (; examples_left(*rest) > 0; rest->next++) {
        const struct example *example = rest->at(rest->collection, rest->next);

        if (holds(cache, example))
            continue;
        if (example->count > batch->capacity - batch->tokens)
            break;
        if (!place(cache, example, err))
            return false;
        batch_add(batch, example->ids, example->count);
    }
    return true;
}

/* `states` is [tokens][hidden], with room for one more row. */
static bool append(const struct frozen_cache *cache, const struct batch *batch, float *states,
                   uint64_t offset, struct error *err)
{
    size_t hidden = cache->config->hidden, floats = batch->tokens * hidden;
    float *mean = states + floats;

    if (!floats_are_finite(states, floats))
        return error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
    for (size_t i = 0; i < batch->count; i++) {
        const float *rows = states + batch->sequences[i].start * hidden;
        size_t count = span_length(batch->sequences[i]);

        if (keeps_means(cache)) {
            floats_mean(mean, rows, count, hidden);
            rows = mean;
            count = 1;
        }
        if (!write_rows(cache, rows, count * hidden * sizeof *rows, &offset, err))
            return false;
    }
    return true;
}

bool frozen_cache_add(struct frozen_cache *cache, const struct encoder *encoder,
                      struct example_iterator examples, struct pass_callback after_pass,
                      struct error *err)
{
    if (frozen_cache_size_with(cache, examples) == cache->size)
        return true;
    if (cache->fd < 0 &&
        !frozen_cache_open(cache, NULL, &(struct digest){0}, &(struct example_iterator){0}, err))
        return false;

    size_t rows = encoder->device->training_tokens;
    struct workspace *workspace = workspace_new(encoder->device, rows, err);
    struct forward_args args = {
        .skipped_layers = cache->config->layers - cache->layers,
        .states = memory_new(rows + 1, cache->config->hidden * sizeof(float), err),
    };
    bool ok = workspace && args.states;

    while (ok && examples_left(examples) > 0) {
        uint64_t end = cache->size;

        ok = fill_batch(cache, &workspace->batch, &examples, err) &&
             encoder_forward(encoder, workspace, args, err) &&
             append(cache, &workspace->batch, args.states, end, err) &&
             pass_callback_call(after_pass, examples, err);
    }
    free(args.states);
    workspace_free(workspace);
    return ok;
}

bool frozen_cache_read(const struct frozen_cache *cache, float *states,
                       struct example_iterator examples, struct error *err)
{
    for (const struct example *example; (example = examples_next(&examples));) {
        size_t bytes = bytes_of(cache, example);

        assert(holds(cache, example));
        if (!read_rows(cache, states, bytes, cache->offsets[example->number], err))
            return false;
        states += bytes / sizeof *states;
    }
    return true;
}
