/* gzip's CRC-32, from the one folder that uses zlib. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The checksum of the bytes that gave `crc`, followed by these. That of no bytes is 0. */
uint32_t crc_extend(uint32_t crc, const void *bytes, size_t size);
