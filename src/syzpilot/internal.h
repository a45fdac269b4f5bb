/*
 *   syzpilot.c      the tasks in memory and their ports; start and stop
 *   controller.c    POST /register and /unregister
 *   receiver.c      StreamTrainingData, on each task's port
 *   predictions.c   Predictions, on one port for all
 *   guide.c         the thread that stores guidance, which knows the tasks only from the database
 *   guidance.c      what it says
 *   courier.c       the thread that sends it
 *   metrics.c, settings.c
 */
#pragma once

#include "tasks.h"

#include "syzencoder/grpc/server.h"
#include "syzencoder/online/pacer.h"
#include "syzencoder/service/relay.h"
#include "syzencoder/syzpilot/syzpilot.h"

#include <semaphore.h>

enum method { METHOD_PREDICTIONS, METHOD_TRAINING, METHOD_COUNT };
enum post_result { POST_DELIVERED, POST_REFUSED, POST_FAILED, POST_RESULT_COUNT };
enum registration_result { REGISTRATION_ACCEPTED, REGISTRATION_REFUSED, REGISTRATION_RESULT_COUNT };
enum batch_result { BATCH_STORED, BATCH_RESENT, BATCH_REJECTED, BATCH_RETRY, BATCH_RESULT_COUNT };

/* What the settings' texts say. */
struct addresses {
    struct networks allowed;
    bool listed; /* or else only loopback is allowed */
    unsigned first_port, last_port;
};

/* The context of a gRPC server. */
struct port {
    struct syzpilot *pilot;
    struct grpc_server *server; /* NULL unless it is open or draining */
};

struct task {
    struct list link; /* in the pilot's `tasks`, until it ends */
    struct port receiver;
    struct task_record record; /* changes only in an update's `finish` */
    _Atomic double heard;      /* when it last called, or we started, by clock_seconds() */
    bool ended;
};

/*
 * A change to the database, and to the tasks in memory with it. Updates run one at a time, in the
 * order of their coming. So each sees all of the one before, and they take one thread of the pool.
 */
struct update {
    struct list link;
    struct syzpilot *pilot;
    /* On the loop, then on the pool, then on the loop. The last always comes. */
    bool (*begin)(struct update *update, struct error *err);
    bool (*store)(struct update *update, struct error *err);
    void (*finish)(struct update *update, const struct error *failure);
    bool ok;
    struct error err;
};

struct syzpilot_counts {
    _Atomic uint64_t registrations[REGISTRATION_RESULT_COUNT];
    _Atomic uint64_t batches[BATCH_RESULT_COUNT];
    _Atomic uint64_t posts[POST_RESULT_COUNT];
    uint64_t examples;
    uint64_t calls[METHOD_COUNT + 1][GRPC_STATUS_COUNT]; /* the last is for unknown methods */
    double prediction_seconds;                           /* of those that succeeded */
};

/* The author makes guidance, which may take minutes, so the courier that sends it is apart. */
struct guide {
    pthread_t author, courier;
    bool has_author, has_courier;
    struct pacer pacer; /* its `stopping` ends both */
    sem_t promotions;
    struct client *client;
    atomic_bool has_news; /* for the courier */
};

struct syzpilot {
    const struct syzpilot_settings *settings;
    struct addresses addresses;
    struct service *service;
    struct online *online;
    struct tasks db;
    struct guide guide;

    uv_loop_t *loop;
    struct relay *relay;
    struct http_server *controller;
    struct ip_address host;
    struct grpc_method methods[METHOD_COUNT];
    struct grpc_budget budget;
    struct port predictions;
    unsigned newest_port; /* ports go round, so that an old fuzzer does not find a new task */
    uv_timer_t reopening; /* runs while another program has a task's port */
    bool stopping;

    struct list updates; /* the first is under way */
    uv_work_t work;
    struct syzpilot_counts counts;

    pthread_mutex_t lock; /* only the loop changes the tasks; the pool takes this to read them */
    struct list tasks;
    size_t task_count;
};

bool addresses_read(struct addresses *addresses, const struct syzpilot_settings *settings,
                    struct error *err);

void update_queue(struct syzpilot *pilot, struct update *update);

/* A task with a new port, and not yet one of the pilot's. Admit it or end it. */
struct task *task_new(struct syzpilot *pilot, const struct task_record *record, struct error *err);
void task_admit(struct task *task);

/* Closes its port, and frees it in time. */
void task_end(struct task *task);

/* Stop it after a failure too. */
bool guide_start(struct syzpilot *pilot, struct error *err);
void guide_stop(struct guide *guide);
void *courier_run(void *pilot);

/* The body of POST /guidance, or nothing if there is nothing to say. The kind must be reach. */
bool guidance_write(struct buffer *out, int64_t version, const struct task_record *task,
                    struct classifier *classifier, struct syzpilot *pilot, struct error *err);

bool controller_start(struct syzpilot *pilot, const struct http_settings *http, struct error *err);
void receiver_serve(struct grpc_call *call, void *port);
void predictions_serve(struct grpc_call *call, void *port);
void syzpilot_count_call(const struct grpc_outcome *outcome, void *port);
