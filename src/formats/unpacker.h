/* The bytes of a file or pipe as they come, unpacked if they are gzip, xz or zstd. */
#pragma once

#include "syzencoder/formats/reader.h"

struct unpacker;

/* Takes `fd`, after a failure too. `lull` may be NULL. Every failure goes to `failure`. */
struct unpacker *unpacker_new(int fd, const struct reader_lull *lull, struct error *failure);
void unpacker_free(struct unpacker *unpacker);

/* Appends some bytes. Returns false once there are no more, for whatever reason. */
bool unpacker_read(struct unpacker *unpacker, struct buffer *out);

/* The file, if the bytes lie at the same offsets there and it can seek; else -1. */
int unpacker_plain_file(const struct unpacker *unpacker);
