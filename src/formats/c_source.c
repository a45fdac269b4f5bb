#include "site_readers.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/formats/functions.h"
#include "syzencoder/syz/scanner.h"

#include <ctype.h>
#include <stdio.h>

#define CAPITALS  "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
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
        "__attribute__", "__attribute",     "__printf",       "__scanf",    "__aligned",
        "__section",     "__alloc_size",    "__realloc_size", "__acquires", "__releases",
        "__must_hold",   "__cond_acquires", "__diagnose_as",  "typeof",     "__typeof__"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strlen(words[i]) == length && memcmp(words[i], word, length) == 0)
            return true;
    }
    return false;
}

/* The first of some characters that is outside parentheses, or else the end. */
static const char *find_outer(const char *text, const char *characters)
{
    for (size_t depth = 0; *text && (depth > 0 || !strchr(characters, *text)); text++)
        depth += *text == '(' ? 1 : -(size_t)(*text == ')' && depth > 0);
    return text;
}

/* The first word with arguments, attributes aside, unless the head is that of a variable. */
static const char *find_name(const char *head)
{
    const char *end = find_outer(head, "=[{");

    for (const char *at = head; (*end == '{' || !*end) && at < end;) {
        size_t length = name_length(at);
        const char *after = at + length + strspn(at + length, " \t");

        if (length > 0 && *after == '(' && after[1] != '*' && !is_attribute(at, length))
            return at;
        at = *at == '(' && at[1] != '*' ? find_outer(at + 1, ")") : at + max_size(length, 1);
    }
    return NULL;
}

/* A macro in capitals that comes with no type defines a function only if a body follows. */
static bool name_function(char name[NAME_SIZE], const char *head, bool has_body)
{
    const char *word = find_name(head), *prefix = NULL;

    if (!word)
        return false;
    for (size_t i = 0; i < COUNT_OF(definers); i++) {
        if (starts_with(word, definers[i].macro))
            prefix = definers[i].prefix;
    }
    if (!prefix && word == head && strspn(word, CAPITALS) == name_length(word)) {
        if (!has_body)
            return false;
        prefix = "";
    }
    if (prefix) {
        word = strchr(word, '(') + 1;
        word += strspn(word, " \t");
    }
    snprintf(name, NAME_SIZE, "%s%.*s", prefix ? prefix : "", (int)name_length(word), word);
    return name_length(word) > 0;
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
        site.definitions = s->is_name_marked;
    }
    s->state = C_BETWEEN;
    s->head[0] = '\0';
    s->site.first_line = s->site.last_line = 0;
    s->is_marked = s->is_name_marked = s->has_statement = false;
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

static bool ends_in(const char *code, const char *end)
{
    return strlen(code) >= strlen(end) && strcmp(code + strlen(code) - strlen(end), end) == 0;
}

/* A word in the first column, but no label, and no attribute that ends a head. */
static bool starts_definition(const char *code)
{
    size_t length = name_length(code);

    return length > 0 && !isdigit((unsigned char)*code) &&
           code[length + strspn(code + length, " \t")] != ':' && !is_attribute(code, length);
}

static bool closes_its_braces(const char *code)
{
    long depth = 0;

    for (; *code; code++)
        depth += (*code == '{') - (*code == '}');
    return depth <= 0;
}

static bool take_head(struct c_scanner *s, const char *code, bool is_marked, struct error *err)
{
    size_t size = strlen(s->head);

    snprintf(s->head + size, sizeof s->head - size, "%s%s", size > 0 ? " " : "", code);

    const char *name = find_name(s->head);
    s->is_name_marked |= is_marked && name && name >= s->head + size;
    s->state = *find_outer(s->head, "{") || *code == '{' ? C_BODY : C_HEAD;
    if (s->state == C_BODY)
        return !closes_its_braces(code) || end_stretch(s, true, err);
    return !ends_in(code, ";") || end_stretch(s, false, err);
}

void c_scanner_resume(struct c_scanner *s, const char *heading)
{
    strip_line(s, s->head, heading);
    s->in_comment = false;
    s->state = C_UNSURE;
    if (!starts_definition(s->head))
        s->head[0] = '\0';
}

/* Of a head that no body follows, as a hunk ends there or #else gives another. */
static bool is_cut_head(const struct c_scanner *s)
{
    const char *name = s->state == C_HEAD ? find_name(s->head) : NULL;

    return name && (name > s->head || !ends_in(name, ")"));
}

static bool starts_anew(const struct c_scanner *s, const char *code)
{
    switch (s->state) {
    case C_BETWEEN:
        return name_length(code) > 0 || *code == '{';
    case C_HEAD: /* a macro's call may lack its semicolon */
        return starts_definition(code) && ends_in(s->head, ")") && find_name(s->head);
    case C_BODY:
        return false;
    default:
        return starts_definition(code);
    }
}

bool c_scanner_take(struct c_scanner *s, const char *line, uint32_t number, bool is_marked,
                    struct error *err)
{
    const char *end = strchr(line, '\n'), *start = line + strspn(line, " \t");
    bool is_continued = end > line && end[-1] == '\\';
    bool is_first = s->state == C_UNSURE && s->site.first_line == 0;
    char code[C_LONGEST_HEAD];

    /* A hunk may start within a comment, which is indented in a body, or in a macro's last line. */
    s->in_comment |= is_first && *start == '*' && (is_blank(start[1]) || start[1] == '/');
    s->has_statement |= s->in_comment && *line == '\t';
    strip_line(s, code, line);
    if (s->in_directive || is_continued || code[strspn(code, " \t")] == '#')
        code[0] = '\0';
    s->in_directive = is_continued;

    bool is_new = starts_anew(s, code);
    if (is_new && !end_stretch(s, is_cut_head(s), err))
        return false;
    lines_widen(&s->site.first_line, &s->site.last_line, number, number);
    s->is_marked |= is_marked;
    if (!*code || (s->state == C_BETWEEN && !is_new))
        return true;
    if (is_new || s->state == C_HEAD)
        return take_head(s, code, is_marked, err);
    if (*code == '{' && s->state == C_UNSURE) {
        s->state = C_BODY;
        return !closes_its_braces(code) || end_stretch(s, true, err);
    }
    if (*code == '}' || (*s->head && ends_in(code, "};") && !find_name(s->head)))
        return end_stretch(s, !code[1] || s->state == C_BODY || *s->head, err);
    s->has_statement |= !is_first || is_marked || !ends_in(code, ")");
    return true;
}

/* A heading also names the function before, if only comments and macros have come since its end. */
bool c_scanner_finish(struct c_scanner *s, struct error *err)
{
    bool is_inside = s->state == C_UNSURE && s->has_statement && !ends_in(s->head, ";");

    return end_stretch(s, s->state == C_BODY || is_cut_head(s) || is_inside, err);
}
