#include "site_readers.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/formats/functions.h"
#include "syzencoder/syz/scanner.h"

#include <ctype.h>
#include <stdio.h>

#define NAME_SIZE (C_LONGEST_HEAD + 32)

/* The macros whose function is not named by their first argument alone. */
static const struct {
    const char *macro, *prefix;
} definers[] = {
    {"SYSCALL_DEFINE", "__do_sys_"},
    {"COMPAT_SYSCALL_DEFINE", "__do_compat_sys_"},
    {"BPF_CALL_", "____"},
};

static size_t name_length(const char *text)
{
    size_t length = 0;

    while (is_name_character(text[length]))
        length++;
    return length;
}

/* What stands beside a function's name, with arguments of its own. */
static bool is_attribute(const char *word, size_t length)
{
    static const char *const words[] = {
        "__attribute__",   "__printf",       "__scanf",    "__aligned",  "__section",
        "__alloc_size",    "__realloc_size", "__acquires", "__releases", "__must_hold",
        "__cond_acquires", "__diagnose_as",  "typeof",     "__typeof__"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strlen(words[i]) == length && memcmp(words[i], word, length) == 0)
            return true;
    }
    return false;
}

/* A macro in capitals that comes with no type defines a function, or else a table or a tracepoint.
 */
static bool name_by_macro(char name[NAME_SIZE], const char *macro, const char *argument,
                          bool has_body)
{
    const char *prefix = has_body ? "" : NULL;

    for (size_t i = 0; i < COUNT_OF(definers); i++) {
        if (starts_with(macro, definers[i].macro))
            prefix = definers[i].prefix;
    }
    argument += strspn(argument, " \t");
    return prefix && name_length(argument) > 0 &&
           snprintf(name, NAME_SIZE, "%s%.*s", prefix, (int)name_length(argument), argument) > 0;
}

/* The name is the first word with arguments, attributes aside. */
static bool name_function(char name[NAME_SIZE], const char *head, bool has_body)
{
    size_t depth = 0;

    for (const char *at = head; *at && (depth > 0 || !strchr("=[{", *at));) {
        size_t length = name_length(at);
        const char *after = at + length + strspn(at + length, " \t");

        if (length > 0 && depth == 0 && *after == '(' && after[1] != '*' &&
            !is_attribute(at, length)) {
            if (at == head && strspn(at, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == length)
                return name_by_macro(name, at, after + 1, has_body);
            return snprintf(name, NAME_SIZE, "%.*s", (int)length, at) > 0;
        }
        depth += *at == '(';
        depth -= *at == ')' && depth > 0;
        at += max_size(length, 1);
    }
    return false;
}

/* Ends a stretch of lines, which is a function if `is_function` and its head does not deny it. */
static bool end_stretch(struct c_scanner *s, bool is_function, struct error *err)
{
    struct site site = s->site;
    char name[NAME_SIZE];
    bool is_marked = s->is_marked;

    site.kind = is_function && !*s->head ? SITE_LINES : SITE_OUTSIDE;
    if (is_function && name_function(name, s->head, s->state == C_BODY)) {
        site.kind = SITE_FUNCTION;
        site.function = name;
        site.is_removed = s->is_head_marked;
    }
    s->state = C_BETWEEN;
    s->head[0] = '\0';
    s->site.first_line = s->site.last_line = 0;
    s->is_marked = s->is_head_marked = s->has_statement = false;
    return !is_marked || sites_add(s->sites, site, err);
}

/* Copies a line's code. A comment and the inside of a literal become blanks. */
static void strip_line(struct c_scanner *s, char code[C_LONGEST_HEAD], const char *line)
{
    size_t size = 0;
    char quote = 0;

    for (const char *at = line; *at != '\n'; at++) {
        bool is_code = !s->in_comment && !quote;

        if (quote && *at == '\\' && at[1] != '\n') {
            at++;
        } else if (quote || (is_code && (*at == '"' || *at == '\''))) {
            quote = (char)(!quote ? *at : *at == quote ? 0 : quote);
        } else if (is_code && starts_with(at, "//")) {
            break;
        } else if (starts_with(at, is_code ? "/*" : "*/")) {
            s->in_comment = is_code;
            is_code = false;
            at++;
        }
        if (size + 1 < C_LONGEST_HEAD)
            code[size++] = (char)(is_code ? *at : ' ');
    }
    code[trim_blanks(code, (struct span){0, size}).end] = '\0';
    if (!code[strspn(code, " \t\f")])
        code[0] = '\0';
}

static bool ends_in(const char *code, char last)
{
    return *code && code[strlen(code) - 1] == last;
}

static bool starts_definition(const char *code)
{
    const char *after = code + name_length(code);

    return after > code && !isdigit((unsigned char)*code) && after[strspn(after, " \t")] != ':';
}

static bool is_balanced(const char *code, char open, char close)
{
    long depth = 0;

    for (; *code; code++)
        depth += (*code == open) - (*code == close);
    return depth <= 0;
}

static bool take_head(struct c_scanner *s, const char *code, bool is_marked, struct error *err)
{
    size_t size = strlen(s->head);

    s->is_head_marked |= is_marked && !strchr(s->head, '(');
    snprintf(s->head + size, sizeof s->head - size, "%s%s", size > 0 ? " " : "", code);
    s->state = strchr(code, '{') ? C_BODY : C_HEAD;
    if (s->state == C_BODY)
        return !is_balanced(code, '{', '}') || end_stretch(s, true, err);
    return !ends_in(code, ';') || end_stretch(s, false, err);
}

void c_scanner_resume(struct c_scanner *s, const char *heading)
{
    strip_line(s, s->head, heading);
    s->in_comment = s->in_directive = false;
    s->state = C_UNSURE;
    if (!starts_definition(s->head) || is_attribute(s->head, name_length(s->head)))
        s->head[0] = '\0';
}

/* Whether a line in the first column starts anew, and is not the rest of a head. */
static bool starts_anew(const struct c_scanner *s, const char *code)
{
    char name[NAME_SIZE];

    if (s->state == C_HEAD) /* a macro's call may lack its semicolon */
        return starts_definition(code) && !is_attribute(code, name_length(code)) &&
               ends_in(s->head, ')') && is_balanced(s->head, '(', ')') &&
               name_function(name, s->head, true);
    if (s->state == C_BETWEEN)
        return starts_definition(code) || *code == '{';
    return s->state == C_UNSURE && starts_definition(code) &&
           !is_attribute(code, name_length(code));
}

bool c_scanner_take(struct c_scanner *s, const char *line, uint32_t number, bool is_marked,
                    struct error *err)
{
    const char *end = strchr(line, '\n'), *start = line + strspn(line, " \t");
    bool is_continued = end > line && end[-1] == '\\';
    char code[C_LONGEST_HEAD];

    /* A hunk may start within a comment or a macro. */
    if (s->state == C_UNSURE && *start == '*' && (is_blank(start[1]) || start[1] == '/'))
        s->in_comment = true;
    strip_line(s, code, line);
    if (s->in_directive || is_continued || code[strspn(code, " \t")] == '#')
        code[0] = '\0';
    s->in_directive = is_continued;

    bool is_new = starts_anew(s, code);
    if (is_new && !end_stretch(s, false, err))
        return false;
    lines_widen(&s->site.first_line, &s->site.last_line, number, number);
    s->is_marked |= is_marked;
    if (!*code)
        return true;
    if (is_new || s->state == C_HEAD)
        return take_head(s, code, is_marked, err);
    if (*code == '}' && s->state != C_BETWEEN)
        return end_stretch(s, !code[1] || s->state == C_BODY || *s->head, err);
    if (*code == '{' && s->state == C_UNSURE)
        s->state = C_BODY;
    s->has_statement = true;
    return true;
}

/* What follows a function's end in a hunk's heading is comments and macros, up to the next head. */
bool c_scanner_finish(struct c_scanner *s, struct error *err)
{
    bool is_cut_head = s->state == C_HEAD && strchr(s->head, '(');

    return end_stretch(s,
                       s->state == C_BODY || is_cut_head ||
                           (s->state == C_UNSURE && s->has_statement && !ends_in(s->head, ';')),
                       err);
}
