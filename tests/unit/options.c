#include "syzencoder/base/options.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"
#include "testing.h"

#include <stdlib.h>

static struct settings {
    char *model;
    size_t cache_mb;
    double rate;
    int precision;
    bool allow_anonymous;
    bool help;
} settings;

static const char *const precisions[] = {"f32", "bf16", "int8", NULL};

static const struct option_spec main_specs[] = {
    {"model", OPTION_TEXT, offsetof(struct settings, model), "NAME", "mini", "The model.",
     .letter = 'm'},
    {"cache-mb", OPTION_COUNT, offsetof(struct settings, cache_mb), "N", "64",
     "How many mebibytes of results are kept, so that a program seen before costs nothing.",
     .minimum = 1, .maximum = 4096},
    {"rate", OPTION_REAL, offsetof(struct settings, rate), "R", .help = "The rate."},
    {"precision", OPTION_CHOICE, offsetof(struct settings, precision), "TYPE", "bf16", "The type.",
     .choices = precisions},
    {"allow-anonymous-use", OPTION_SWITCH, offsetof(struct settings, allow_anonymous),
     .help = "Ask for no key."},
    {0},
};

static const struct option_spec other_specs[] = {
    {"help", OPTION_SWITCH, offsetof(struct settings, help), .help = "Print this.", .letter = 'h',
     .flag_only = true},
    {0},
};

static const struct option_group groups[] = {
    {"Main", main_specs, &settings},
    {"Other", other_specs, &settings},
    {0},
};

static struct error err;
static char *argv[16];

/* Fills argv from words with spaces between them, and returns their count. */
static int split(const char *flags)
{
    static char line[256];
    int argc = 0;

    snprintf(line, sizeof line, "program %s", flags);
    for (char *word = strtok(line, " "); word; word = strtok(NULL, " "))
        argv[argc++] = word;
    argv[argc] = NULL;
    return argc;
}

static bool parse(const char *file, const char *flags)
{
    const char *path = test_file("conf", file, strlen(file));

    return options_parse_with_file(groups, path, split(flags), argv, &err);
}

static void clean_up(void)
{
    options_release(groups);
}

START_TEST(flags_win_then_variables_then_the_file)
{
    setenv("SYZENCODER_MODEL", "variable", 1);
    setenv("SYZENCODER_CACHE_MB", "2", 1);
    setenv("SYZENCODER_RATE", "", 1);
    setenv("SYZENCODER_HELP", "1", 1);
    assert_ok(parse("model = file\ncache-mb = 1\nrate = 2.5e-1\n", "--model flag"));
    ck_assert_str_eq(settings.model, "flag");
    ck_assert_uint_eq(settings.cache_mb, 2);
    ck_assert_double_eq(settings.rate, 0.25);
    ck_assert_int_eq(settings.precision, 1);
    ck_assert(!settings.help);
}
END_TEST

START_TEST(parsing_again_starts_afresh)
{
    assert_ok(parse("rate = 3", "-h --model= --precision int8"));
    ck_assert(settings.help && !settings.model && settings.precision == 2);
    assert_ok(parse("", ""));
    ck_assert(!settings.help && settings.rate == 0 && settings.precision == 1);
    ck_assert_str_eq(settings.model, "mini");
}
END_TEST

START_TEST(operands_may_lie_among_flags)
{
    struct operands operands;

    assert_ok(options_parse(groups, split("a -hm x --help - -- --rate"), argv, &operands, &err));
    ck_assert_str_eq(settings.model, "x");
    ck_assert_uint_eq(operands.count, 3);
    ck_assert_str_eq(operands.values[0], "a");
    ck_assert_str_eq(operands.values[1], "-");
    ck_assert_str_eq(operands.values[2], "--rate");
}
END_TEST

static const char *const switch_words[] = {"true", "YES", "on", "1", "False", "no", "off", "0"};

START_TEST(switches_take_the_usual_words)
{
    bool expected = _i < 4;
    char text[64];

    snprintf(text, sizeof text, "--allow-anonymous-use=%s", switch_words[_i]);
    assert_ok(parse(expected ? "" : "allow-anonymous-use = on", text));
    ck_assert_int_eq(settings.allow_anonymous, expected);
    assert_ok(parse(text + strlen("--"), ""));
    ck_assert_int_eq(settings.allow_anonymous, expected);
    setenv("SYZENCODER_ALLOW_ANONYMOUS_USE", switch_words[_i], 1);
    assert_ok(parse("", ""));
    ck_assert_int_eq(settings.allow_anonymous, expected);
}
END_TEST

static const char *const good_files[][2] = {
    {"cache_mb=7\nmodel=a b", "a b"},
    {UTF8_BYTE_ORDER_MARK "cache-mb = 7\r\n\r\nmodel = a:b=c\r\n", "a:b=c"},
    {"  cache-mb = 7\n\t model\t=\ta \n", "a"},
    {"# one\n  ; two\ncache-mb = 7  # three\nmodel = a#b;c ; four\n", "a#b;c"},
    {"cache-mb = 7\t#\nmodel = a b  # c d", "a b"},
    {"cache-mb = '7'\nmodel = \" a # 'b' \" # five\n", " a # 'b' "},
};

START_TEST(files_read_as_people_save_them)
{
    assert_ok(parse(good_files[_i][0], ""));
    ck_assert_uint_eq(settings.cache_mb, 7);
    ck_assert_str_eq(settings.model, good_files[_i][1]);
}
END_TEST

static const char *const mistakes[][3] = {
    {"", "--colour=red", "unknown flag --colour"},
    {"", "-xh", "unknown flag -x"},
    {"", "--mod a", "unknown flag --mod; did you mean --model?"},
    {"", "-m a --model=a", "--model is given twice"},
    {"", "--help --help=false", "--help is given twice"},
    {"", "--help=false -h", "--help is given twice"},
    {"", "--model", "--model needs a value"},
    {"", "-m", "-m needs a value"},
    {"", "stray", "unexpected argument 'stray'"},
    {"", "--help=maybe", "--help: expected true or false, not 'maybe'"},
    {"", "--cache-mb -1", "--cache-mb: expected a whole number"},
    {"", "--cache-mb 1k", "--cache-mb: expected a whole number"},
    {"", "--cache-mb=", "--cache-mb: expected a whole number"},
    {"", "--cache-mb 0", "--cache-mb: must be at least 1, not 0"},
    {"", "--cache-mb 4097", "--cache-mb: must be at most 4096, not 4097"},
    {"", "--cache-mb 18446744073709551617", "is too large"},
    {"", "--rate nan", "--rate: expected a number"},
    {"", "--rate -0.5", "--rate: must be at least 0"},
    {"", "--precision f8", "--precision: expected f32, bf16 or int8, not 'f8'"},
    {"\nmode = a", "", "conf:2: unknown key 'mode'"},
    {"cache-mb = 1\n\ncache_mb = 1", "", "conf:3: cache-mb is already set on line 1"},
    {"rate = fast", "--rate 1", "conf:1: rate: expected a number, not 'fast'"},
    {"help = true", "", "conf:1: --help is a flag"},
    {"model = a\n  b", "", "conf:2: expected KEY = VALUE"},
    {"[daemon]\nmodel = a", "", "conf:2: this file has no sections"},
    {"model = \"a", "", "conf:1: model: expected a closing quote"},
    {"model = \"a\" b", "", "conf:1: model: expected a closing quote"},
    {"# old line ends\rmodel = a\r", "", "conf:1: save the file as UTF-8, with LF"},
};

START_TEST(mistakes_are_named)
{
    assert_fails(parse(mistakes[_i][0], mistakes[_i][1]), ERROR_INVALID, mistakes[_i][2]);
}
END_TEST

START_TEST(a_bad_variable_is_named)
{
    setenv("SYZENCODER_CACHE_MB", "lots", 1);
    assert_fails(parse("", ""), ERROR_INVALID, "SYZENCODER_CACHE_MB: expected a whole number");
}
END_TEST

START_TEST(a_missing_or_utf16_file_is_named)
{
    const char *path = test_file("wide", "\xff\xfe#\0\n\0", 6);

    assert_fails(options_parse_with_file(groups, path, split(""), argv, &err), ERROR_INVALID,
                 "wide:1: save the file as UTF-8");
    assert_fails(options_parse_with_file(groups, "absent.conf", split(""), argv, &err),
                 ERROR_NOT_FOUND, "absent.conf");
}
END_TEST

START_TEST(a_long_line_is_never_cut)
{
    char file[2 * KIB];

    snprintf(file, sizeof file, "#%01000d\nmodel=%0191d", 0, 0);
    assert_ok(parse(file, ""));
    ck_assert_uint_eq(strlen(settings.model), 191);
    snprintf(file, sizeof file, "model=%0192d", 0);
    assert_fails(parse(file, ""), ERROR_INVALID, "conf:1: the line is longer than 197 bytes");
}
END_TEST

static char *printed(void (*print)(FILE *, const struct option_group *))
{
    static char text[2 * KIB];
    FILE *out = fmemopen(text, sizeof text, "w");

    print(out, groups);
    fclose(out);
    return text;
}

START_TEST(help_is_wrapped_and_shows_defaults_and_choices)
{
    ck_assert_str_eq(
        printed(options_print_help),
        "\nMain:\n"
        "  -m, --model NAME           The model. Default: mini\n"
        "      --cache-mb N           How many mebibytes of results are kept, so that a\n"
        "                             program seen before costs nothing. Default: 64\n"
        "      --rate R               The rate.\n"
        "      --precision TYPE       The type. One of f32, bf16 or int8. Default: bf16\n"
        "      --allow-anonymous-use  Ask for no key.\n"
        "\nOther:\n"
        "  -h, --help                 Print this.\n");
}
END_TEST

START_TEST(the_printed_file_holds_the_defaults)
{
    char *file = printed(options_print_config);
    size_t keys = 0;

    ck_assert_ptr_null(strstr(file, "Other"));
    for (char *line = file; (line = strstr(line, "\n#")); line++) {
        if (!strchr(" #", line[2])) {
            line[1] = ' ';
            keys++;
        }
    }
    ck_assert_uint_eq(keys, 5);
    assert_ok(parse(file, ""));
    ck_assert_str_eq(settings.model, "mini");
    ck_assert(settings.cache_mb == 64 && settings.precision == 1 && !settings.allow_anonymous);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("options");
    TCase *tcase = test_case(suite, "options");

    tcase_add_checked_fixture(tcase, NULL, clean_up);
    tcase_add_test(tcase, flags_win_then_variables_then_the_file);
    tcase_add_test(tcase, parsing_again_starts_afresh);
    tcase_add_test(tcase, operands_may_lie_among_flags);
    tcase_add_loop_test(tcase, switches_take_the_usual_words, 0, COUNT_OF(switch_words));
    tcase_add_loop_test(tcase, files_read_as_people_save_them, 0, COUNT_OF(good_files));
    tcase_add_loop_test(tcase, mistakes_are_named, 0, COUNT_OF(mistakes));
    tcase_add_test(tcase, a_bad_variable_is_named);
    tcase_add_test(tcase, a_missing_or_utf16_file_is_named);
    tcase_add_test(tcase, a_long_line_is_never_cut);
    tcase_add_test(tcase, help_is_wrapped_and_shows_defaults_and_choices);
    tcase_add_test(tcase, the_printed_file_holds_the_defaults);
    return suite;
}
