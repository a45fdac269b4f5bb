/*
 * Messages for a reader that may stop reading. A thread delivers them in order, so posting never
 * waits, and no flag changes on a descriptor that other processes may share.
 */
#pragma once

#include "syzencoder/base/error.h"
#include "syzencoder/base/macros.h"

#include <pthread.h>

enum { OUTBOX_BYTES = 64 * KIB };

/* Give it static storage: a thread that is stuck in `deliver` goes on using it. */
struct outbox {
    void (*deliver)(const char *message);
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t posted;
    bool stopping;
    size_t used;
    char waiting[OUTBOX_BYTES]; /* a NUL ends each message */
    char taken[OUTBOX_BYTES];   /* the thread's own copy */
};

bool outbox_start(struct outbox *outbox, void (*deliver)(const char *message), struct error *err);

/* Returns false, and drops the message, if there is no room. Safe from any thread. */
bool outbox_post(struct outbox *outbox, const char *message);

/* Gives what is left a second to be delivered. */
void outbox_stop(struct outbox *outbox);
