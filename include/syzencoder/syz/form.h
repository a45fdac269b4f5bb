/*
 * The forms in which a model can read a program: see docs/internals/forms.md. Models and
 * classifiers name the one that they were trained on, so the text of a form never changes. A new
 * one gets a new name.
 */
#pragma once

#include "syzencoder/base/options.h"
#include "syzencoder/syz/arguments.h"

enum form {
    FORM_TEXT,      /* the program as syzkaller prints it */
    FORM_CANONICAL, /* the whole of it, without what does not change its behaviour */
    FORM_CALLS,     /* each call in brief with its makers, as a sequence of its own */
};

/* Indexed by form, and ends with NULL. */
extern const char *const form_names[];

/* An unknown name is ERROR_INVALID. */
bool form_find(enum form *form, const char *name, struct error *err);

/*
 * The form that the option `canonical` selects, given the one that the model records and that of
 * any `classifier`, which it may not contradict.
 */
bool form_choose(enum form *form, enum tristate canonical, enum form model,
                 const enum form *classifier, struct error *err);

/* A run of a form's text, which starts where the one before it ends. */
struct form_piece {
    size_t end;
    struct span origin; /* what it stands for in the program's text */
    bool is_word;       /* a name or a value, as opposed to punctuation */
};

/* A zeroed struct is empty. */
struct form_text {
    struct buffer text; /* a line for each call, each ending with LF */
    struct form_piece *pieces;
    size_t piece_count;
    size_t piece_capacity;
};

/*
 * Fills an empty `out` with a form other than FORM_TEXT, of a program that is not raw. A text of
 * over 4 MiB is ERROR_TOO_LARGE. Release `out` after a failure too.
 */
bool form_write(struct form_text *out, enum form form, const struct arguments *arguments,
                struct error *err);

void form_text_release(struct form_text *form);

/*
 * Maps a range of the form's text to the program's: to the words that it touches or, if there is
 * none, to its punctuation. Later ranges never start earlier.
 */
struct span form_origin(const struct form_text *form, struct span range);

/* Appends any form of a program as a user sent it. Fails as program_check() does, too. */
bool form_append(struct buffer *out, enum form form, const char *source, size_t size,
                 struct error *err);
