/*
 * All that a campaign knows. It has a fixed size and no pointer, and is its file mapped into
 * memory. So a process that is killed loses nothing, and there is no step that saves.
 */
#pragma once

#include "chooser.h"
#include "network.h"

struct campaign_state {
    char magic[20];
    uint32_t version;
    uint64_t executions, finds;
    struct random random;
    struct chooser chooser;
    struct network network;
    struct history history;
};

/* ERROR_NOT_FOUND if there is no such file. */
struct campaign_state *state_open(const char *path, struct error *err);

bool state_create(const char *path, struct error *err);

void state_close(struct campaign_state *state);
