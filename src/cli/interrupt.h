/* Ctrl-C and SIGTERM, for commands that must clean up first. */
#pragma once

#include <stdatomic.h>

/* From now on either signal sets the flag, and only a second one ends the process. */
const atomic_bool *interrupt_watch(void);

/* From now on either signal also fails a read that is waiting, as on a pipe or a terminal. */
void interrupt_break_reads(void);

/* Raises again any signal that was caught, so that a shell that runs us in a loop stops too. */
void interrupt_pass_on(void);
