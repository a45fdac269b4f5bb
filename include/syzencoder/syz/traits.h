/* What a program's text says, without a model, about which programs it can stand in for. */
#pragma once

#include "syzencoder/base/buffer.h"

#include <stdint.h>

/* Journals store these digests. A zeroed struct is not known. */
struct traits {
    /* Shared by programs that differ only in addresses and in the numbers of their resources. */
    uint64_t twins;

    /*
     * Shared by programs with the same set of call names and, in those calls, of union tags, disk
     * images, guests' code, squashed data, and names such as a device's or a cipher's.
     */
    uint64_t kind;

    uint32_t length; /* of its calls, in bytes */
    bool unfit;      /* a manager would delete it: it has too many calls, none, or lacks an image */
};

/*
 * Odd text is no error. `seed`, which may be NULL, gets the program as a corpus.db should hold it:
 * its calls alone, without fail_nth.
 */
bool traits_find(struct traits *traits, struct buffer *seed, const char *source, size_t size,
                 struct error *err);
