/* What input.c shares with warnings.c. */
#pragma once

#include "syzencoder/input/input.h"

/* One run of input_prepare(). */
struct reading {
    struct input *input;
    const struct tokenizer *tokenizer;
    const struct input_options *options;
    struct form_text form;     /* empty in FORM_TEXT */
    const struct buffer *text; /* the form's or the program's; tokens.first_dropped is in this */
};

static inline struct span span_in_program(const struct reading *reading, struct span span)
{
    return reading->input->form == FORM_TEXT ? span : form_origin(&reading->form, span);
}

/* What a client should know about text that was accepted. */
bool warnings_collect(const struct reading *reading, struct error *err);
