#include "frozen.h"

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

    return file_read_at(cache->fd, cache->path.text, rows, bytes, offset, err) &&
           file_read_at(cache->fd, cache->path.text, &stored, sizeof stored, offset + bytes, err) &&
           (stored == checksum(cache, example, rows) ||
            error_set(err, ERROR_SYSTEM, "%s is damaged at byte %ju", cache->path.text,
                      (uintmax_t)offset));
}

static bool write_rows(const struct frozen_cache *cache, size_t example, const float *rows,
                       struct error *err)
{
    uint32_t crc = checksum(cache, example, rows);

    lseek(cache->fd, (off_t)cache->offsets[example], SEEK_SET);
    return file_write(cache->fd, cache->path.text, rows, bytes_of(cache, example), err) &&
           file_write(cache->fd, cache->path.text, &crc, sizeof crc, err);
}

/* Gives version 1's examples their CRCs, the last first, so that none is overwritten unread. */
static bool upgrade(const struct frozen_cache *cache, float *rows, struct error *err)
{
    uint64_t size = (uint64_t)lseek(cache->fd, 0, SEEK_END);

    for (size_t i = cache->examples.count; i-- > 0;) {
        uint64_t offset = cache->offsets[i] - i * sizeof(uint32_t), bytes = bytes_of(cache, i);

        if (offset + bytes <= size &&
            !(file_read_at(cache->fd, cache->path.text, rows, bytes, offset, err) &&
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
        return error_from_errno(err, "cannot write %s", cache->path.text);
    if (!file_write(cache->fd, cache->path.text, &wanted, sizeof wanted, err) ||
        (is_older && !upgrade(cache, rows, err)))
        return false;
    while (cache->stored < cache->examples.count && read_rows(cache, cache->stored, rows, &unsound))
        cache->stored++;
    return true;
}

bool frozen_cache_open(struct frozen_cache *cache, const struct digest *identity, struct error *err)
{
    size_t largest = 0;

    cache->offsets = memory_new(cache->examples.count + 1, sizeof *cache->offsets, err);
    if (!cache->offsets)
        return false;
    cache->offsets[0] = sizeof(struct frozen_header);
    for (size_t i = 0; i < cache->examples.count; i++) {
        size_t bytes = (keeps_means(cache) ? 1 : cache->examples.list[i].count) *
                       cache->config->hidden * sizeof(float);

        cache->offsets[i + 1] = cache->offsets[i] + bytes + sizeof(uint32_t);
        largest = max_size(largest, bytes);
    }
    cache->fd = open(cache->path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (cache->fd < 0)
        return error_from_errno(err, "cannot create %s", cache->path.text);
    if (flock(cache->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_from_errno(err, "another run is using %s", cache->path.text);

    float *rows = memory_new(largest, 1, err);
    bool ok = rows && recover(cache, identity, rows, err);
    free(rows);
    return ok;
}

void frozen_cache_close(struct frozen_cache *cache)
{
    if (cache->offsets && cache->fd >= 0)
        close(cache->fd);
    free(cache->offsets);
    cache->offsets = NULL;
}

/* `states` is [tokens][hidden], with room for two more rows. */
static bool write_batch(const struct frozen_cache *cache, struct examples examples,
                        const struct batch *batch, float *states, struct error *err)
{
    size_t hidden = cache->config->hidden;
    float *mean = states + batch->tokens * hidden;
    struct span own = {0, 0};

    if (!floats_are_finite(states, batch->tokens * hidden))
        return error_set(err, ERROR_SYSTEM, NOT_FINITE_MESSAGE);
    for (const struct example *example = examples.list; example < examples.list + examples.count;
         example++) {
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

    while (ok && cache->stored < cache->examples.count) {
        struct examples taken =
            examples_fill_batch(cache->examples, cache->stored, &workspace->batch, SIZE_MAX);

        cache->stored += taken.count;
        ok = encoder_forward(encoder, workspace, args, err) &&
             write_batch(cache, taken, &workspace->batch, args.states, err) &&
             pass_report(after_pass, cache->stored, cache->examples.count, err);
    }
    free(args.states);
    workspace_free(workspace);
    return ok;
}

bool frozen_cache_read(const struct frozen_cache *cache, float *states, struct examples examples,
                       struct error *err)
{
    for (const struct example *example = examples.list; example < examples.list + examples.count;
         example++) {
        if (!read_rows(cache, example->number, states, err))
            return false;
        states += bytes_of(cache, example->number) / sizeof *states;
    }
    return true;
}
