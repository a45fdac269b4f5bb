/* The table as text for people: --help, and a configuration file to start from. */
#include "option.h"

#include <string.h>

enum { WIDTH = 80, HELP_COLUMN = 28 };

struct paragraph {
    FILE *out;
    const char *margin; /* starts each further line, padded to `indent` */
    int indent;
    int column;
};

/* Prints a space before each word, so the text starts one column past the indent. */
static void print_words(struct paragraph *paragraph, const char *text)
{
    while (*text) {
        int length = (int)strcspn(text, " ");

        if (paragraph->column > paragraph->indent && paragraph->column + 1 + length > WIDTH) {
            fprintf(paragraph->out, "\n%-*s", paragraph->indent, paragraph->margin);
            paragraph->column = paragraph->indent;
        }
        fprintf(paragraph->out, " %.*s", length, text);
        paragraph->column += 1 + length;
        text += length;
        text += strspn(text, " ");
    }
}

static void print_description(struct paragraph *paragraph, const struct option_spec *spec)
{
    char choices[256];
    char sentence[sizeof choices + sizeof "One of ."];

    print_words(paragraph, spec->help);
    if (spec->type == OPTION_CHOICE) {
        option_list_choices(choices, sizeof choices, spec);
        snprintf(sentence, sizeof sentence, "One of %s.", choices);
        print_words(paragraph, sentence);
    }
}

static void print_flag(FILE *out, const struct option_spec *spec)
{
    struct paragraph paragraph = {out, "", HELP_COLUMN, HELP_COLUMN};
    int used = spec->letter ? fprintf(out, "  -%c, --%s", spec->letter, spec->name)
                            : fprintf(out, "      --%s", spec->name);

    if (!option_is_switch(spec))
        used += fprintf(out, " %s", spec->argument ? spec->argument : "VALUE");
    if (used >= HELP_COLUMN) {
        fputc('\n', out);
        used = 0;
    }
    fprintf(out, "%*s", HELP_COLUMN - used, "");
    print_description(&paragraph, spec);
    if (spec->fallback) {
        print_words(&paragraph, "Default:");
        print_words(&paragraph, spec->fallback);
    }
    fputc('\n', out);
}

void options_print_help(FILE *out, const struct option_group *groups)
{
    struct option_field fields[OPTIONS_MOST + 1];

    for (const struct option_field *field = option_fields(fields, groups); field->spec; field++) {
        if (field->spec == field->group->specs && field->group->title)
            fprintf(out, "\n%s:\n", field->group->title);
        print_flag(out, field->spec);
    }
}

static const char *default_text(const struct option_spec *spec)
{
    if (spec->fallback)
        return spec->fallback;
    if (spec->type == OPTION_CHOICE)
        return spec->choices[0];
    return spec->type == OPTION_SWITCH ? "false" : spec->type == OPTION_TEXT ? "" : "0";
}

static void print_key(FILE *out, const struct option_spec *spec)
{
    struct paragraph paragraph = {out, "#", 1, 1};
    const char *value = default_text(spec);

    fputs("\n#", out);
    print_description(&paragraph, spec);
    fprintf(out, "\n#%s =%s%s\n", spec->name, *value ? " " : "", value);
}

void options_print_config(FILE *out, const struct option_group *groups)
{
    struct option_field fields[OPTIONS_MOST + 1];
    const struct option_group *titled = NULL;

    fputs("# Each key is shown at its default; remove its # to change it. The flag of the\n"
          "# same name wins over a SYZENCODER_* variable, which wins over this file.\n",
          out);
    for (const struct option_field *field = option_fields(fields, groups); field->spec; field++) {
        if (field->spec->flag_only)
            continue;
        if (field->group != titled && field->group->title)
            fprintf(out, "\n### %s\n", field->group->title);
        titled = field->group;
        print_key(out, field->spec);
    }
}
