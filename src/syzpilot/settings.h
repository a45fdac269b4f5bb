#pragma once

#include "syzencoder/syzpilot/syzpilot.h"

/* What the settings' texts say. */
struct addresses {
    struct networks allowed;
    bool listed; /* or else only loopback is allowed */
    unsigned first_port, last_port;
};

bool addresses_read(struct addresses *addresses, const struct syzpilot_settings *settings,
                    struct error *err);
