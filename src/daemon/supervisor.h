/* What systemd tells us and is told. Sockets and notification need libsystemd. */
#pragma once

#include "syzencoder/base/error.h"

/* Our unit's StateDirectory=, or NULL. The environment owns it. */
char *supervisor_state_folder(void);

/* The exit status for a start that failed with `err`. */
int supervisor_exit_status(const struct error *err);

/* Sets `*fd` to the listening socket that we were started with, or to -1. */
bool supervisor_socket(int *fd, struct error *err);

/* Notifications need these two around them. They never wait for the supervisor to read. */
bool supervisor_connect(struct error *err);
void supervisor_disconnect(void);

/* `state` is one or more lines as sd_notify(3) takes them. */
void supervisor_notify(const char *state);

/* READY=1 must follow. */
void supervisor_notify_reloading(const char *status);

/* How often to send WATCHDOG=1, in seconds; 0 for never. */
double supervisor_watchdog_interval(void);
