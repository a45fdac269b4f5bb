/* Keeps two runs from writing one output. It leaves no file behind, even after a kill. */
#pragma once

#include "syzencoder/base/error.h"

/* A zeroed struct holds nothing. */
struct output_lock {
    char *folder;
    int fd;
    bool made_folder;
};

/* Both make the folder that they need. Another run's lock is ERROR_BUSY. Unlock after that too. */
bool output_lock_folder(struct output_lock *lock, const char *path, struct error *err);
bool output_lock_file(struct output_lock *lock, const char *path, struct error *err);

/* Removes a folder that the lock made, if nothing was written in it. */
void output_unlock(struct output_lock *lock);
