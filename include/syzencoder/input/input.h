/* From a program as a user sent it to the tokens that the encoder reads. */
#pragma once

#include "syzencoder/input/call_cache.h"
#include "syzencoder/syz/form.h"

enum overflow { OVERFLOW_TRUNCATE, OVERFLOW_ERROR, OVERFLOW_WINDOW };

/* FORM_CALLS refuses more. A fuzzer makes programs of some tens. */
#define INPUT_MAX_CALLS 4096

/*
 * FORM_CALLS reads every call as a window of its own, whatever `overflow` and `max_windows` say. It
 * cuts each at `max_tokens`, which is a part of the form and does not count as truncation.
 */
struct input_options {
    enum form form;
    bool raw; /* only with FORM_TEXT */
    enum overflow overflow;
    size_t max_tokens;  /* SIZE_MAX for no limit */
    size_t max_windows; /* for OVERFLOW_WINDOW: what lies past them is truncated */

    /* With this, FORM_CALLS is quicker, but its tokens have no offsets and `calls` is NULL. */
    struct call_cache *call_cache;
};

/* A call that at least one token was read from. A token belongs to the call it starts in. */
struct input_call {
    size_t index;            /* among the program's calls, from 0 */
    struct span name;        /* in the program's text */
    struct span source;      /* the whole call in the source, without its line end */
    struct span tokens;      /* indexes of tokens */
    struct span name_tokens; /* those that overlap the name */
};

/*
 * What the encoder reads at once. A long program is split between calls, and only a call that is
 * too long alone is cut. Token `t` is at row `input->tokens.leading + t - window->tokens.start`.
 */
struct input_window {
    const uint32_t *ids; /* with the special tokens, such as [CLS] */
    size_t count;
    struct span tokens; /* its range of input->tokens, without the special tokens */
};

/* A zeroed struct is empty. */
struct input {
    enum form form; /* in FORM_CALLS, calls[i], windows[i] and arguments.calls[i] are one call */
    struct program program;     /* all of the text, but lines only as far as it was read */
    struct arguments arguments; /* of every call; empty in FORM_TEXT */
    /*
     * Offsets are into program.text: see program_source_span(). In another form than FORM_TEXT they
     * are those of form_origin(), so neighbours may overlap or leave a gap.
     */
    struct tokens tokens;
    struct input_call *calls;
    size_t call_count;
    struct input_window *windows; /* at least one; a single window is exactly tokens.ids */
    size_t window_count;
    uint32_t *window_ids; /* the storage of their ids, if there are several windows */
    char **warnings;      /* a few, in UTF-8: lines that are not calls, bytes that were dropped */
    size_t warning_count;
    bool misread; /* the model misses a line or a call's arguments, and the first warning says which
                   */
};

/*
 * Fills an empty `input`. It is ERROR_INVALID if there is no call (unless raw), if the text gives
 * no token, or if it overflows and that is an error. Release `input` after a failure too.
 */
bool input_prepare(struct input *input, const struct tokenizer *tokenizer, const char *source,
                   size_t size, const struct input_options *options, struct error *err);

/* Adds a warning, which it takes. That is NULL if it could not be made, and then this fails. */
bool input_warn(struct input *input, char *warning, struct error *err);

/* Where in the program's text the last token ends. Not for an input made from ids. */
size_t input_bytes_read(const struct input *input);

/* Fills an empty `input` with ids that a client has made itself. It has no text and no calls. */
bool input_from_ids(struct input *input, const struct tokenizer *tokenizer, const uint32_t *ids,
                    size_t count, size_t max_tokens, struct error *err);

void input_release(struct input *input);
