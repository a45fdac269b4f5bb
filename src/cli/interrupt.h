/* Ctrl-C and SIGTERM, for commands that have something to put in order first. */
#pragma once

#include <stdatomic.h>

/* From now on either signal sets the flag, and only its repetition ends the process. */
const atomic_bool *interrupt_watch(void);

/* From now on either signal also fails a read that is waiting, as on a pipe or a terminal. */
void interrupt_break_reads(void);

/* Dies of the signal that came, if one did, so that a shell that runs us in a loop stops too. */
void interrupt_pass_on(void);
