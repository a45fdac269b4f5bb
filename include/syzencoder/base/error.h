/*
 * The one error convention. A function that can fail takes a struct error last, returns false or
 * NULL when it does, and leaves there a message that a user can act on.
 */
#pragma once

#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum error_kind {
    ERROR_NONE,
    ERROR_INVALID, /* the input is malformed or unsupported */
    ERROR_UNAUTHENTICATED,
    ERROR_FORBIDDEN,
    ERROR_NOT_FOUND,
    ERROR_WRONG_METHOD,
    ERROR_TOO_SLOW, /* the peer missed a deadline */
    ERROR_TOO_LARGE,
    ERROR_BUSY,        /* a queue is full; the same request may succeed later */
    ERROR_UNAVAILABLE, /* starting or stopping */
    ERROR_DEADLINE,    /* we missed a deadline */
    ERROR_CANCELLED,
    ERROR_MEMORY,
    ERROR_SYSTEM,   /* the system, a library or our own arithmetic failed */
    ERROR_ENCODING, /* a body is compressed in a way that we cannot undo */
};

struct error {
    enum error_kind kind;
    char param[64];    /* the request field at fault, or empty */
    char message[512]; /* may quote raw input: escape it on the way out */
};

/* All of these return false, so that `return error_set(...)` fails a function in one line. */
bool error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);

/* Appends the text of errno. A missing file is ERROR_NOT_FOUND, most else ERROR_SYSTEM. */
bool error_from_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Puts "CONTEXT: " before the message of an error that is already set. */
bool error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Names the request field that caused an error that is already set. */
bool error_blame(struct error *err, const char *param);

bool error_no_memory(struct error *err);
