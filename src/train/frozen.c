#include "syzencoder/train/frozen.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/floats.h"
#include "syzencoder/formats/crc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

/* The file is this, and then each example's rows and their CRC-32. Version 1 has no CRCs. */
struct frozen_header {
    char format[32];
    struct digest identity;
};

static bool keeps_means(const struct frozen_cache *cache)
{
    return cache->layers == cache->config->layers;
}

static size_t bytes_of(const struct frozen_cache *cache, size_t example)
{
    return cache->offsets[example + 1] - cache->offsets[example] - sizeof(uint32_t);
}

/* It starts from the offset, so that rows in the wrong place fail it too. */
static uint32_t checksum(const struct frozen_cache *cache, size_t example, const float *rows)
{
    return crc_extend((uint32_t)cache->offsets[example], rows, bytes_of(cache, example));
}

static bool read_rows(const struct frozen_cache *cache, size_t example, float *rows,
                      struct error *err)
{
    uint64_t offset = cache->offsets[example], bytes = bytes_of(cache, example);
    uint32_t stored = 0;

    return file_read_at(cache->fd, cache->path, rows, bytes, offset, err) &&
           file_read_at(cache->fd, cache->path, &stored, sizeof stored, offset + bytes, err) &&
           (stored == checksum(cache, example, rows) ||
            error_set(err, ERROR_SYSTEM, "%s is damaged at byte %ju", cache->path,
                      (uintmax_t)offset));
}

static bool write_rows(const struct frozen_cache *cache, size_t example, const float *rows,
                       struct error *err)
{
    uint32_t crc = checksum(cache, example, rows);

    lseek(cache->fd, (off_t)cache->offsets[example], SEEK_SET);
    return file_write(cache->fd, cache->path, rows, bytes_of(cache, example), err) &&
           file_write(cache->fd, cache->path, &crc, sizeof crc, err);
}

struct frozen_cache *frozen_cache_new(const struct model_config *config, size_t layers,
                                      const struct dataset *dataset, const char *path,
                                      struct error *err)
{
    struct frozen_cache *cache = memory_new(1, sizeof *cache, err);
    uint64_t *offsets = cache ? memory_new(dataset->count + 1, sizeof *offsets, err) : NULL;

    if (!offsets) {
        free(cache);
        return NULL;
    }
    *cache = (struct frozen_cache){config, layers, path, -1, offsets, dataset_examples(dataset)};
    offsets[0] = sizeof(struct frozen_header);
    for (size_t i = 0; i < dataset->count; i++) {
        size_t rows = keeps_means(cache) ? 1 : dataset->examples[i].count;

        offsets[i + 1] = offsets[i] + rows * config->hidden * sizeof(float) + sizeof(uint32_t);
    }
    return cache;
}

/* Gives version 1's examples their CRCs, the last first, so that none is overwritten unread. */
static bool upgrade(const struct frozen_cache *cache, float *rows, struct error *err)
{
    uint64_t size = (uint64_t)lseek(cache->fd, 0, SEEK_END);

    for (size_t i = cache->missing.end; i-- > 0;) {
        uint64_t offset = cache->offsets[i] - i * sizeof(uint32_t), bytes = bytes_of(cache, i);

        if (offset + bytes <= size &&
            !(file_read_at(cache->fd, cache->path, rows, bytes, offset, err) &&
              write_rows(cache, i, rows, err)))
            return false;
    }
    return true;
}

/* The header is written first, so a crash in an upgrade leaves only rows that fail their CRCs. */
static bool recover(struct frozen_cache *cache, const struct digest *identity, float *rows,
                    struct error *err)
{
    struct frozen_header wanted = {"syzencoder-frozen 2\n", *identity};
    struct frozen_header older = {"syzencoder-frozen 1\n", *identity}, found = {0};
    bool has_header = pread(cache->fd, &found, sizeof found, 0) == sizeof found;
    bool is_older = has_header && memcmp(&found, &older, sizeof older) == 0;
    struct error unsound;

    if (!is_older && memcmp(&found, &wanted, sizeof wanted) != 0 && ftruncate(cache->fd, 0) != 0)
        return error_from_errno(err, "cannot write %s", cache->path);
    if (!file_write(cache->fd, cache->path, &wanted, sizeof wanted, err) ||
        (is_older && !upgrade(cache, rows, err)))
        return false;
    while (examples_left(cache->missing) > 0 &&
           read_rows(cache, cache->missing.next, rows, &unsound))
        cache->missing.next++;
    return true;
}

bool frozen_cache_open(struct frozen_cache *cache, const struct digest *identity, struct error *err)
{
    size_t largest = 0;

    cache->fd = open(cache->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (cache->fd < 0)
        return error_from_errno(err, "cannot create %s", cache->path);
    if (flock(cache->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_from_errno(err, "another run is using %s", cache->path);
    for (size_t i = 0; i < cache->missing.end; i++)
        largest = max_size(largest, bytes_of(cache, i));

    float *rows = memory_new(largest, 1, err);
    bool ok = rows && recover(cache, identity, rows, err);
    free(rows);
    return ok;
}

void frozen_cache_free(struct frozen_cache *cache)
{
    if (!cache)
        return;
    if (cache->fd >= 0)
        close(cache->fd);
    free(cache->offsets);
    free(cache);
}

/* `states` is [tokens][hidden], with room for two more rows. */
static bool write_batch(const struct frozen_cache *cache, struct example_iterator examples,
                        const struct batch *batch, float *states, struct error *err)
{
    size_t hidden = cache->config->hidden;
    float *mean = states + batch->tokens * hidden;
    struct span own = {0, 0};

    if (!floats_are_finite(states, batch->tokens * hidden))
        return error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
    for (const struct example *example; (example = examples_next(&examples));) {
        own = (struct span){own.end, own.end + example_sequences(example)};

        const float *rows = states + batch->sequences[own.start].start * hidden;
        if (keeps_means(cache))
            examples_pool(mean, batch, states, own, hidden);
        if (!write_rows(cache, example->number, keeps_means(cache) ? mean : rows, err))
            return false;
    }
    return true;
}

bool frozen_cache_fill(struct frozen_cache *cache, const struct encoder *encoder,
                       struct pass_callback after_pass, struct error *err)
{
    size_t rows = encoder->device->training_tokens;
    struct workspace *workspace = workspace_new(encoder->device, rows, err);
    struct forward_args args = {
        .skipped_layers = cache->config->layers - cache->layers,
        .states = memory_new(rows + 2, cache->config->hidden * sizeof(float), err),
    };
    bool ok = workspace && args.states;

    while (ok && examples_left(cache->missing) > 0) {
        struct example_iterator taken =
            examples_fill_batch(&cache->missing, &workspace->batch, SIZE_MAX);

        ok = encoder_forward(encoder, workspace, args, err) &&
             write_batch(cache, taken, &workspace->batch, args.states, err) &&
             pass_report(after_pass, cache->missing.next, cache->missing.end, err);
    }
    free(args.states);
    workspace_free(workspace);
    return ok;
}

bool frozen_cache_read(const struct frozen_cache *cache, float *states,
                       struct example_iterator examples, struct error *err)
{
    for (const struct example *example; (example = examples_next(&examples));) {
        if (!read_rows(cache, example->number, states, err))
            return false;
        states += bytes_of(cache, example->number) / sizeof *states;
    }
    return true;
}
