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

static void catch_signals(int flags)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND | flags};

    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

const atomic_bool *interrupt_watch(void)
{
    catch_signals(SA_RESTART);
    return &interrupted;
}

void interrupt_break_reads(void)
{
    catch_signals(0);
}

void interrupt_pass_on(void)
{
    if (caught)
        raise(caught);
}
