#include "syzencoder/syz/form.h"

#include <stdlib.h>
#include <string.h>

const char *const form_names[] = {"text", "canonical-1", "calls-1", NULL};

bool form_find(enum form *form, const char *name, struct error *err)
{
    for (int i = 0; form_names[i]; i++) {
        if (strcmp(name, form_names[i]) == 0) {
            *form = (enum form)i;
            return true;
        }
    }
    return error_set(err, ERROR_INVALID,
                     "the form \"%.100s\" is unknown: it may need a newer syzencoder", name);
}

bool form_choose(enum form *form, enum tristate canonical, enum form model,
                 const enum form *classifier, struct error *err)
{
    enum form recorded = classifier ? *classifier : model;

    if (canonical == TRISTATE_FALSE)
        *form = FORM_TEXT;
    else
        *form = canonical == TRISTATE_TRUE && recorded == FORM_TEXT ? FORM_CANONICAL : recorded;
    if (!classifier || *form == recorded)
        return true;
    error_set(err, ERROR_INVALID,
              "the classifier was trained on the form %s, so canonical cannot be %s",
              form_names[recorded], canonical == TRISTATE_TRUE ? "true" : "false");
    return error_blame(err, "canonical");
}

void form_text_release(struct form_text *form)
{
    buffer_release(&form->text);
    free(form->pieces);
    *form = (struct form_text){0};
}

/* The piece that holds the byte at `offset`, or the last one. */
static const struct form_piece *piece_at(const struct form_text *form, size_t offset)
{
    size_t low = 0, high = form->piece_count - 1;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (form->pieces[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return &form->pieces[low];
}

struct span form_origin(const struct form_text *form, struct span range)
{
    const struct form_piece *piece = piece_at(form, range.start);
    struct span origin = piece->origin;
    bool has_word = piece->is_word;

    while (piece->end < range.end) {
        piece++;
        if (piece->is_word && !has_word)
            origin.start = piece->origin.start;
        if (piece->is_word || !has_word)
            origin.end = piece->origin.end;
        has_word |= piece->is_word;
    }
    return origin;
}

bool form_append(struct buffer *out, enum form form, const char *source, size_t size,
                 struct error *err)
{
    struct program program = {0};
    struct arguments arguments = {0};
    struct form_text written = {0};
    const struct buffer *text = form == FORM_TEXT ? &program.text : &written.text;
    bool ok = program_parse(&program, source, size, false, err) &&
              program_check(&program, source, err) &&
              (form == FORM_TEXT || (arguments_parse(&arguments, &program, err) &&
                                     form_write(&written, form, &arguments, err)));

    if (ok)
        buffer_append(out, text->data, text->size);
    form_text_release(&written);
    arguments_release(&arguments);
    program_release(&program);
    return ok && buffer_check(out, err);
}
