#include "words.h"

#include "syzencoder/base/memory.h"

#include <nettle/sha2.h>
#include <stdlib.h>

bool words_add(struct words *words, const char *bytes, size_t size, struct error *err)
{
    size_t count = words->strings.index.count;
    uint32_t number;

    if (!strings_add(&words->strings, bytes, size, &number, err))
        return false;
    if (number < count) {
        words->counts[number] += words->counts[number] < UINT32_MAX;
        return true;
    }

    uint32_t *counts = memory_grow(words->counts, &words->capacity, count + 1, sizeof *counts, err);
    if (!counts)
        return false;
    words->counts = counts;
    counts[number] = 1;
    return words->strings.text.size < UINT32_MAX ||
           error_set(err, ERROR_TOO_LARGE,
                     "the distinct words take over 4 GiB: train on a sample of the programs");
}

/* Of two digests: that of the words end to end, and that of their starts, sizes and counts. */
struct digest words_digest(const struct words *words)
{
    struct sha256_ctx text, table;
    struct digest parts[2];

    sha256_init(&text);
    sha256_init(&table);
    for (size_t i = 0, start = 0, size; i < words->strings.index.count; i++, start += size) {
        const char *word = strings_get(&words->strings, i, &size);
        const uint32_t row[] = {start, size, words->counts[i]};

        sha256_update(&text, size, (const uint8_t *)word);
        sha256_update(&table, sizeof row, (const uint8_t *)row);
    }
    sha256_digest(&text, DIGEST_SIZE, parts[0].bytes);
    sha256_digest(&table, DIGEST_SIZE, parts[1].bytes);
    return words->strings.index.count > 0 ? digest_of(parts, sizeof parts) : parts[0];
}

void words_release(struct words *words)
{
    strings_release(&words->strings);
    free(words->counts);
    *words = (struct words){0};
}
