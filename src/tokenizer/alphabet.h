/*
 * GPT-2's spelling of bytes, which keeps a vocabulary printable: a visible Latin-1 character
 * stands for its own byte, and the other 68 bytes take the characters from U+0100 up.
 */
#pragma once

#include "syzencoder/base/buffer.h"

#include <stdint.h>

#define ALPHABET_LAST_LETTER 0x143

/* False if the code point is no letter of the alphabet. */
bool alphabet_byte_of(uint32_t letter, unsigned char *byte);

/* Appends the spelling of `bytes`, in UTF-8. */
void alphabet_spell(struct buffer *out, const char *bytes, size_t size);

/* Appends the bytes that `text` spells. If it is no spelling, appends nothing and returns false. */
bool alphabet_read(struct buffer *out, const char *text, size_t size);
