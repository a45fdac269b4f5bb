/*
 * Takes requests through their endpoints without ever computing on the loop's thread:
 *
 *   thread pool: call_begin  ->  engine: the job  ->  thread pool: call_end  ->  loop: reply
 */
#pragma once

#include "endpoint.h"
#include "metrics.h"

#include "syzencoder/base/list.h"

#include <uv.h>

struct exchanges {
    uv_async_t wake;
    pthread_mutex_t lock;
    struct list computed; /* those whose jobs have ended; the only state that workers touch */
    struct metrics *metrics;
    size_t promised_bytes; /* the estimated replies of those between submission and reply */
    size_t promise_limit;
};

bool exchanges_init(struct exchanges *exchanges, uv_loop_t *loop, struct metrics *metrics,
                    struct error *err);

/* When none is under way, and once `wake` has been closed. */
void exchanges_release(struct exchanges *exchanges);

void exchange_start(struct exchanges *exchanges, struct service *service,
                    const struct endpoint *endpoint, struct http_request *request);
