/* A running syz-manager as an input: the programs of its corpus and, if asked, their coverage. */
#pragma once

#include "syzencoder/formats/functions.h"

#include <stdatomic.h>

/*
 * Coverage makes a manager symbolise its kernel, which takes minutes and gigabytes. It has none for
 * a program of its corpus.db that it has yet to triage, or has dropped.
 */
enum manager_coverage {
    MANAGER_COVERAGE_NONE,
    MANAGER_COVERAGE_WANTED, /* every program comes, with coverage if it has any */
    MANAGER_COVERAGE_NEEDED, /* a program without it is left out */
};

struct manager_options {
    enum manager_coverage coverage;
    /* With coverage, this gets all the kernel's functions, and no count. May be NULL. */
    struct function_table *functions;
    const atomic_bool *stop; /* may be NULL */
};

/* Whether an input is an http:// or https:// address. It may hold a password. */
bool manager_is_address(const char *input);

/* Whether its corpus can be read now. `stop` may be NULL. */
bool manager_check(char *address, const atomic_bool *stop, struct error *err);
