/* The parts of sites.h. A text has LF after every line, and no CR before it and no NUL. */
#pragma once

#include "syzencoder/base/buffer.h"
#include "syzencoder/base/span.h"
#include "syzencoder/formats/sites.h"

static inline const char *next_line(const char *line)
{
    return strchr(line, '\n') + 1;
}

/* Appends a line in that form, given its bytes without the LF. */
void text_append_line(struct buffer *text, const char *line, size_t size);

/* Appends a text with the quoted-printable and base64 parts of its mails decoded. */
bool mail_decode(struct buffer *out, const char *text, struct error *err);

/* A text that is no patch adds no site. */
bool patch_read(struct sites *sites, const char *text, struct error *err);

/* The same for the faulting stack of the first crash. It changes the text. */
bool crash_stack_read(struct sites *sites, char *text, struct error *err);

enum { C_LONGEST_HEAD = 1024 };

/*
 * Finds the functions in C that is laid out as the kernel's is: a definition starts in the first
 * column, and so do the braces around its body. It can start anywhere in a file, as a hunk does.
 * Set the first two members and zero the rest.
 */
struct c_scanner {
    struct sites *sites; /* gets a site for each stretch with a marked line */
    struct site site;    /* the file of all, and the lines of this stretch */

    enum { C_BETWEEN, C_HEAD, C_BODY, C_UNSURE } state;
    char head[C_LONGEST_HEAD]; /* the definition up to its body, or empty if that is unknown */
    bool is_marked, is_name_marked;
    bool has_statement; /* an indented line that is not of a macro */
    bool in_comment, in_directive;
};

/* Starts somewhere after `heading`, the line of a hunk's header, which may be empty. */
void c_scanner_resume(struct c_scanner *scanner, const char *heading);

/* The line ends at its LF. */
bool c_scanner_take(struct c_scanner *scanner, const char *line, uint32_t number, bool is_marked,
                    struct error *err);
bool c_scanner_finish(struct c_scanner *scanner, struct error *err);
