#pragma once

#include "syzencoder/formats/sites.h"

/* One --for, as it was read. */
struct target_request {
    const char *what;
    struct sites sites;
    bool is_report; /* a patch or a crash */
    bool is_rooted; /* its paths are known to start at the kernel's root */
};

/* If it is a folder or a glob, adds the functions of the C files that it has on disk. */
bool target_request_read_tree(struct target_request *request, struct error *err);
