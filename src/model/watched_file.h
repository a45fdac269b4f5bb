/*
 * A file that stays open and is read long after. Every read gives the bytes that it had when
 * opened, or an error. Safe from any thread.
 */
#pragma once

#include "syzencoder/base/digest.h"

#include <pthread.h>
#include <sys/stat.h>

struct watched_file {
    int fd;
    char *name; /* for messages */
    struct stat opened;

    pthread_mutex_t lock; /* guards what follows */
    bool has_digest;
    struct digest digest;
    struct stat compared; /* the file when it was last compared with the digest */
    bool matched;
};

/* Close it after a failure too. */
bool watched_open(struct watched_file *file, const char *path, const char *name, struct error *err);
void watched_close(struct watched_file *file);

bool watched_read(struct watched_file *file, void *out, size_t size, uint64_t offset,
                  struct error *err);

/* Until this has been called, a file that is merely touched counts as changed. */
bool watched_digest(struct watched_file *file, struct digest *out, struct error *err);

/* Fails if the file has changed. It may have to read all of it to know. */
bool watched_check(struct watched_file *file, struct error *err);
