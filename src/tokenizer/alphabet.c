#include "alphabet.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"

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
    for (size_t i = 0; i < size; i++) {
        uint32_t letter = letter_of(bytes[i]);

        if (letter < 0x80)
            buffer_append(out, &bytes[i], 1);
        else
            buffer_append(out, (unsigned char[]){0xc0 | letter >> 6, 0x80 | (letter & 0x3f)}, 2);
    }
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
