#include "vocabulary.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"

#include <stdlib.h>
#include <string.h>

/* Ids index a table, so one huge id must not be able to claim all memory. */
#define MAX_ID ((1 << 21) - 1)

static const struct range {
    uint32_t byte;
    uint32_t letter;
    uint32_t count;
} ranges[] = {
    {0x00, 0x100, 33}, /* controls and space */
    {0x21, 0x021, 94}, /* visible ASCII */
    {0x7f, 0x121, 34}, /* controls and no-break space */
    {0xa1, 0x0a1, 12}, /* visible Latin-1 */
    {0xad, 0x143, 1},  /* soft hyphen */
    {0xae, 0x0ae, 82}, /* visible Latin-1 */
};

static uint32_t letter_of(unsigned char byte)
{
    const struct range *range = ranges;

    while (byte - range->byte >= range->count)
        range++;
    return range->letter + (byte - range->byte);
}

bool alphabet_byte_of(uint32_t letter, unsigned char *byte)
{
    for (const struct range *range = ranges; range < ranges + COUNT_OF(ranges); range++) {
        if (letter - range->letter < range->count) {
            *byte = range->byte + (letter - range->letter);
            return true;
        }
    }
    return false;
}

void alphabet_spell(struct buffer *out, const char *bytes, size_t size)
{
    char *next = buffer_extend(out, 2 * size);

    if (!next)
        return;
    for (size_t i = 0; i < size; i++) {
        uint32_t letter = letter_of(bytes[i]);

        if (letter >= 0x80)
            *next++ = (char)(0xc0 | letter >> 6);
        *next++ = (char)(letter < 0x80 ? letter : 0x80 | (letter & 0x3f));
    }
    buffer_truncate(out, (size_t)(next - out->data));
}

bool alphabet_read(struct buffer *out, const char *text, size_t size)
{
    size_t before = out->size;

    for (size_t at = 0; at < size;) {
        uint32_t letter;
        unsigned char byte;

        at += utf8_decode(text + at, size - at, &letter);
        if (!alphabet_byte_of(letter, &byte)) {
            buffer_truncate(out, before);
            return false;
        }
        buffer_append(out, &byte, 1);
    }
    return true;
}

static bool claim_id(struct vocabulary *vocabulary, long long id, struct error *err)
{
    if (id < 0 || id > MAX_ID)
        return error_set(err, ERROR_INVALID, "its id is not a number from 0 to %d", MAX_ID);
    if (vocabulary_piece(vocabulary, id))
        return error_set(err, ERROR_INVALID, "another token has its id, %lld", id);

    struct piece *pieces =
        memory_grow(vocabulary->pieces, &vocabulary->piece_capacity, id + 1, sizeof *pieces, err);
    if (!pieces)
        return false;
    vocabulary->pieces = pieces;
    while (vocabulary->size <= (size_t)id)
        pieces[vocabulary->size++] = (struct piece){0};
    return true;
}

struct piece *vocabulary_add(struct vocabulary *vocabulary, const char *spelling, long long id,
                             struct error *err)
{
    struct strings *spellings = &vocabulary->spellings;
    uint32_t number, *ids = memory_grow(vocabulary->ids, &vocabulary->id_capacity,
                                        spellings->index.count + 1, sizeof *ids, err);

    if (ids)
        vocabulary->ids = ids;
    if (!ids || !claim_id(vocabulary, id, err) ||
        !strings_add(spellings, spelling, strlen(spelling), &number, err)) {
        error_prefix(err, "token '%.64s'", spelling);
        return NULL;
    }
    ids[number] = id;
    vocabulary->pieces[id] = (struct piece){number, .exists = true};
    return &vocabulary->pieces[id];
}

uint32_t vocabulary_find(const struct vocabulary *vocabulary, const char *spelling, size_t size)
{
    uint32_t number = strings_find(&vocabulary->spellings, spelling, size);

    return number == HASH_ABSENT ? NO_TOKEN : vocabulary->ids[number];
}

const struct piece *vocabulary_piece(const struct vocabulary *vocabulary, uint32_t id)
{
    return id < vocabulary->size && vocabulary->pieces[id].exists ? &vocabulary->pieces[id] : NULL;
}

void vocabulary_release(struct vocabulary *vocabulary)
{
    strings_release(&vocabulary->spellings);
    free(vocabulary->pieces);
    free(vocabulary->ids);
}
