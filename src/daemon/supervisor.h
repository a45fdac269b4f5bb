/* What systemd tells us and is told. Without it, or without libsystemd, all of this does nothing.
 */
#pragma once

#include "syzencoder/base/error.h"

/* Sets `*fd` to the listening socket that we were started with, or to -1. */
bool supervisor_socket(int *fd, struct error *err);

/* `state` is one or more lines as sd_notify(3) takes them. */
void supervisor_notify(const char *state);

/* How often to send WATCHDOG=1, in seconds; 0 for never. */
double supervisor_watchdog_interval(void);
