/*
 * Stands in for SyzPilot's server: registers its fuzzers, learns from their batches, predicts for
 * them and guides them. See docs/internals/syzpilot.md.
 */
#pragma once

#include "syzencoder/http/server.h"
#include "syzencoder/online/online.h"

struct syzpilot_settings {
    char *listen; /* NULL turns it all off */
    char *allow;
    char *ports;
    size_t tasks;
    size_t connections;
    size_t calls;
    size_t batch_bytes;
    double idle_seconds;
    double work_seconds;
};

extern const struct option_spec syzpilot_options[];

/* Whether the settings would be accepted. The address may be in use. */
bool syzpilot_check(const struct syzpilot_settings *settings, bool has_state_folder,
                    struct error *err);

struct syzpilot;

/* Reads the tasks from the disk, so keep it off the loop. What it is given must outlive it. */
struct syzpilot *syzpilot_open(const struct syzpilot_settings *settings, const char *folder,
                               struct service *service, struct online *online, struct error *err);

/* Stop it and let the loop end first. Stop the rounds too. */
void syzpilot_close(struct syzpilot *pilot);

/* An online_listener, whose data is the struct syzpilot. */
void syzpilot_on_promotion(const char *name, void *pilot);

/*
 * Opens the ports. It follows the limits and the allowed hosts of `http`. Stop it after a failure
 * too. This and what follows run on the loop's thread.
 */
bool syzpilot_listen(struct syzpilot *pilot, uv_loop_t *loop, const struct http_settings *http,
                     struct error *err);

/* As http_server_stop(). Once all is answered, nothing of it keeps the loop alive. */
void syzpilot_stop(struct syzpilot *pilot, double drain_seconds);

/* Appends lines for GET /metrics. Its data is the struct syzpilot. */
void syzpilot_write_metrics(struct buffer *out, void *data);
