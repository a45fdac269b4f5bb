#include "syzencoder/base/outbox.h"

#include <errno.h>
#include <string.h>
#include <time.h>

/* Waits for messages, and returns their size. 0 means that no more will come. */
static size_t outbox_take(struct outbox *outbox)
{
    pthread_mutex_lock(&outbox->lock);
    while (outbox->used == 0 && !outbox->stopping)
        pthread_cond_wait(&outbox->posted, &outbox->lock);

    size_t size = outbox->used;
    memcpy(outbox->taken, outbox->waiting, size);
    outbox->used = 0;
    pthread_mutex_unlock(&outbox->lock);
    return size;
}

static void *outbox_main(void *argument)
{
    struct outbox *outbox = argument;

    for (size_t size; (size = outbox_take(outbox)) > 0;) {
        for (size_t at = 0; at < size; at += strlen(outbox->taken + at) + 1)
            outbox->deliver(outbox->taken + at);
    }
    return NULL;
}

bool outbox_start(struct outbox *outbox, void (*deliver)(const char *message), struct error *err)
{
    outbox->deliver = deliver;
    pthread_mutex_init(&outbox->lock, NULL);
    pthread_cond_init(&outbox->posted, NULL);
    errno = pthread_create(&outbox->thread, NULL, outbox_main, outbox);
    return errno == 0 || error_from_errno(err, "cannot start a thread");
}

bool outbox_post(struct outbox *outbox, const char *message)
{
    size_t size = strlen(message) + 1;

    pthread_mutex_lock(&outbox->lock);
    bool fits = size <= OUTBOX_BYTES - outbox->used;
    if (fits) {
        memcpy(outbox->waiting + outbox->used, message, size);
        outbox->used += size;
        pthread_cond_signal(&outbox->posted);
    }
    pthread_mutex_unlock(&outbox->lock);
    return fits;
}

void outbox_stop(struct outbox *outbox)
{
    struct timespec deadline;

    pthread_mutex_lock(&outbox->lock);
    outbox->stopping = true;
    pthread_cond_signal(&outbox->posted);
    pthread_mutex_unlock(&outbox->lock);

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    pthread_timedjoin_np(outbox->thread, NULL, &deadline);
}
