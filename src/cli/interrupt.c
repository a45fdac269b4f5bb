#include "interrupt.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

static atomic_bool interrupted;
static atomic_int caught;

static void on_signal(int number)
{
    caught = number;
    interrupted = true;
}

const atomic_bool *interrupt_watch(void)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    return &interrupted;
}

void interrupt_pass_on(void)
{
    if (caught)
        raise(caught);
}
