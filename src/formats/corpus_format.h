/*
 * corpus.db, little-endian. The header is u32 magic, u32 version and, in version 2, a u64 user
 * version. A record is u32 magic, u32 key size, the key, a u64 sequence number and, unless that
 * deletes the key, a u32 size and that many bytes of raw DEFLATE.
 */
#pragma once

#include <zlib.h>

#include <stdint.h>

#define CORPUS_FILE_MAGIC   0x000baddb
#define CORPUS_RECORD_MAGIC 0x0fee1bad
#define CORPUS_DELETED      UINT64_MAX
