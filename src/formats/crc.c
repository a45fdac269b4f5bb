#include "syzencoder/formats/crc.h"

#include <zlib.h>

uint32_t crc_extend(uint32_t crc, const void *bytes, size_t size)
{
    /* zlib returns the initial value for NULL, whatever `crc` is. */
    return size > 0 ? (uint32_t)crc32_z(crc, bytes, size) : crc;
}
