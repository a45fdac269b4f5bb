/*
 * A program as a campaign knows it: the features of each call, and some keys of the whole call.
 * A campaign's file stores these hashes, so any change to them needs a new version.
 */
#pragma once

#include "syzencoder/syz/features.h"

/* From the widest to the narrowest. */
enum call_key {
    KEY_FAMILY,    /* such as ioctl$KVM */
    KEY_NAME,      /* each of the others has this too */
    KEY_MAKER,     /* the name of the call that made its first resource */
    KEY_USERS,     /* that, and the calls that used its resources before */
    KEY_CONTEXT,   /* what its resources are */
    KEY_SHAPE,     /* the maker, and the kinds and tags of its arguments */
    KEY_ARGUMENTS, /* every value but the addresses */
    KEY_CALL,      /* those, and the context */
    KEY_STATE,     /* those, and all that was done to its resources */
    CALL_KEYS,
};

struct outlined_call {
    uint64_t keys[CALL_KEYS];
    int maker;    /* of its first resource, or -1 */
    int previous; /* the last call that made or used one of its resources, or -1 */
    uint32_t nodes;

    /* Once it has run, the caller sets these. */
    uint32_t found; /* points of coverage that were new */
    int error;      /* its errno, or OUTLINE_UNFINISHED */
};

enum { OUTLINE_MOST_CALLS = 4096, OUTLINE_UNFINISHED = 999 };

/* A zeroed struct is empty. */
struct outline {
    struct features features;
    struct outlined_call *calls; /* [features.call_count] */
    uint64_t identity;           /* of the text */
};

/* Release `outline` after a failure too. */
bool outline_make(struct outline *outline, const char *text, size_t size, struct error *err);
void outline_release(struct outline *outline);
