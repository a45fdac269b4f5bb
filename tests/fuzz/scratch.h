/* For the targets whose parsers read files. */
#pragma once

#include "syzencoder/base/file.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The path of a file that holds these bytes until the next call. */
static inline const char *scratch_file(const void *bytes, size_t size)
{
    static char path[32];
    static int fd = -1;
    struct error err;

    if (fd >= 0)
        close(fd);
    fd = memfd_create("scratch", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    bool written = file_write(fd, path, bytes, size, &err);
    assert(written);
    return path;
}

/* Takes the first line for a header and puts its length before it, which a fuzzer rarely would. */
static inline const char *scratch_safetensors(const uint8_t *data, size_t size)
{
    const uint8_t *feed = memchr(data, '\n', size);
    uint64_t header_size = feed ? (size_t)(feed + 1 - data) : size;
    struct buffer file = {0};

    buffer_append(&file, &header_size, sizeof header_size);
    buffer_append(&file, data, size);

    const char *path = scratch_file(file.data, file.size);
    buffer_release(&file);
    return path;
}
