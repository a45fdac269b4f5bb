#include "testing.h"

#include "syzencoder/base/digest.h"
#include "syzencoder/base/file.h"
#include "syzencoder/base/json.h"
#include "syzencoder/base/log.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/network.h"
#include "syzencoder/base/utf8.h"

#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FFFD "\xef\xbf\xbd"

START_TEST(errors_gain_context_and_keep_their_kind)
{
    struct error err;

    error_set(&err, ERROR_TOO_LARGE, "%d is too many", 7);
    error_blame(&err, "steps");
    assert_fails(error_prefix(&err, "program %d", 2), ERROR_TOO_LARGE, "program 2: 7 is too many");
    ck_assert_str_eq(err.param, "steps");
}
END_TEST

START_TEST(sizes_that_overflow_are_refused)
{
    struct error err;
    struct pages pages;
    struct buffer buffer = {0};
    size_t capacity = 0;

    assert_fails(memory_new(SIZE_MAX / 2 + 2, 2, &err), ERROR_MEMORY, "out of memory");
    assert_fails(memory_grow(NULL, &capacity, SIZE_MAX / 2 + 2, 2, &err), ERROR_MEMORY, "memory");
    assert_fails(pages_map(&pages, SIZE_MAX / 2 + 2, 2, &err), ERROR_MEMORY, "out of memory");

    buffer_puts(&buffer, "kept");
    ck_assert_ptr_null(buffer_extend(&buffer, SIZE_MAX - 2));
    buffer_puts(&buffer, " and dropped");
    assert_fails(buffer_check(&buffer, &err), ERROR_MEMORY, "out of memory");
    ck_assert_str_eq(buffer.data, "kept");
    buffer_release(&buffer);
}
END_TEST

START_TEST(buffers_format_text_of_any_length)
{
    struct buffer buffer = {0};

    buffer_printf(&buffer, "%*d", _i, 7);
    ck_assert_uint_eq(strlen(buffer.data), _i);
    ck_assert_int_eq(buffer.data[_i - 1], '7');
    buffer_release(&buffer);
}
END_TEST

/* As Python's bytes.decode(errors="replace") gives them. */
static const char *const lossy_cases[][2] = {
    {"a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80", "a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80"},
    {"\xe2\x82", FFFD},
    {"\xf0\x9f\x98x", FFFD "x"},
    {"\xc0\x80", FFFD FFFD},
    {"\xed\xa0\x80", FFFD FFFD FFFD},
    {"\xf4\x90\x80\x80", FFFD FFFD FFFD FFFD},
};

START_TEST(invalid_utf8_is_replaced)
{
    const char *text = lossy_cases[_i][0];
    struct buffer out = {0};

    utf8_append_lossy(&out, text, strlen(text));
    ck_assert_str_eq(out.data, lossy_cases[_i][1]);
    ck_assert_int_eq(utf8_is_valid(text, strlen(text)), _i == 0);
    buffer_release(&out);
}
END_TEST

START_TEST(a_failed_write_leaves_the_old_file_and_no_other)
{
    struct error err;
    struct buffer text = {0};
    static const char large[256 * KIB];
    const char *path = test_file("kept", "old", 3);
    char pattern[128];
    glob_t found;

    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){128 * KIB, 128 * KIB}), 0);
    assert_fails(file_replace(path, large, sizeof large, &err), ERROR_SYSTEM, "kept: File too");

    assert_ok(file_read(path, 3, &text, &err));
    ck_assert_str_eq(text.data, "old");
    assert_fails(file_read(path, 2, &text, &err), ERROR_TOO_LARGE, "larger than 2 bytes");
    snprintf(pattern, sizeof pattern, "%s*", path);
    ck_assert_int_eq(glob(pattern, 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 1);
    globfree(&found);
    buffer_release(&text);
}
END_TEST

START_TEST(a_replaced_file_follows_the_umask)
{
    struct error err;
    struct stat status;
    const char *path = test_file("private", "old", 3);

    umask(027);
    assert_ok(file_replace(path, "new", 3, &err));
    ck_assert_int_eq(stat(path, &status), 0);
    ck_assert_uint_eq(status.st_mode & 0777, 0640);
}
END_TEST

START_TEST(a_sweep_takes_its_path_literally)
{
    struct error err;
    struct staged_file ours, theirs;

    ck_assert_int_eq(chdir(test_folder()), 0);
    assert_ok(file_stage(&ours, "run[1]", "", 0, &err) && file_stage(&theirs, "run1", "", 0, &err));
    file_sweep_beside("run[1]");
    ck_assert_int_ne(access(ours.path, F_OK), 0);
    ck_assert_int_eq(access(theirs.path, F_OK), 0);
    file_unstage(&ours);
    file_unstage(&theirs);
}
END_TEST

static void assert_parses_as_in_jansson(const char *text, size_t size, size_t flags)
{
    json_error_t failure;
    struct error err;
    json_t *wanted = json_loadb(text, size, flags | JSON_REJECT_DUPLICATES, &failure);
    json_t *got = json_parse(text, size, &(struct json_limits){9, 99}, flags, &err);

    if (wanted ? !json_equal(got, wanted) : got || !strstr(err.message, failure.text))
        ck_abort_msg("with flags %zu: %.*s", flags, (int)size, text);
    json_decref(wanted);
    json_decref(got);
}

/* Long strings are decoded apart from the rest, so jansson alone is the reference. */
START_TEST(long_strings_parse_as_jansson_parses_them)
{
    static const char *const pieces[] = {"",
                                         "\\n\\\\\\\"\\/\\b\\f\\r\\t",
                                         "\\u0026\\u003C\\u007f",
                                         "\\u00e9",
                                         "\xc3\xa9",
                                         "\\ud83d\\ude00",
                                         "\\u0000",
                                         "\\ud83d",
                                         "\\u00",
                                         "\\u002g",
                                         "\\x",
                                         "\n",
                                         "\xff",
                                         "\\",
                                         "\""};
    static const char *const shapes[] = {"{\"a\":[\"b\",%s,{\"c\":%s}],%s :\"d\",\"e\":%s}",
                                         "[%s,%s,%s,%s", "[%s %s,%s,%s]", "{%s:1,%s:%s,\"a\":%s}"};
    const char *piece = pieces[_i % COUNT_OF(pieces)];
    struct buffer text = {0};
    char string[400];

    snprintf(string, sizeof string, "\"%s%0200d%s\"", piece, 0, piece);
    for (const char *at = shapes[_i / COUNT_OF(pieces)]; *at; at++) {
        if (*at == '%')
            buffer_puts(&text, string), at++;
        else
            buffer_append(&text, at, 1);
    }
    assert_parses_as_in_jansson(text.data, text.size, JSON_ALLOW_NUL);
    buffer_release(&text);
}

START_TEST(reals_are_written_as_printf_writes_them)
{
    static const double edges[] = {0,
                                   1,
                                   0.5,
                                   9.9,
                                   1e-4,
                                   1e-5,
                                   1e-14,
                                   0.99999999996,
                                   0.9999999994,
                                   9.99999999996e-5,
                                   0.1025390625,
                                   1e30};
    struct random random = {1};

    for (size_t i = 0; i < 100000; i++) {
        double value = i < COUNT_OF(edges)
                           ? edges[i]
                           : (float)(random_normal(&random) * pow(10, 2 - (double)(i % 20)));
        struct buffer out = {0};
        char wanted[32];

        snprintf(wanted, sizeof wanted, "%.9g", value);
        json_write_real(&out, value);
        if (strcmp(out.data, wanted) != 0)
            ck_abort_msg("%s is not %s", out.data, wanted);
        buffer_release(&out);
    }
}

START_TEST(json_is_held_to_its_limits)
{
    static const char text[] = "[[1], \"[[,\\\"[[,\"]";
    struct error err;
    json_t *json = json_parse(text, strlen(text), &(struct json_limits){2, 4}, 0, &err);

    assert_ok(json);
    json_decref(json);
    assert_fails(json_parse(text, strlen(text), &(struct json_limits){1, 4}, 0, &err),
                 ERROR_TOO_LARGE, "more than 1 deep");
    assert_fails(json_parse(text, strlen(text), &(struct json_limits){2, 3}, 0, &err),
                 ERROR_TOO_LARGE, "more than 3 values");

    static const char after_a_backslash[] = "[\"\\\\\", [1]]";
    assert_fails(json_parse(after_a_backslash, strlen(after_a_backslash),
                            &(struct json_limits){1, 9}, 0, &err),
                 ERROR_TOO_LARGE, "more than 1 deep");
}
END_TEST

START_TEST(a_file_hashes_to_the_published_vector)
{
    static char million[1000000];
    struct error err;
    struct digest digest;
    char hex[DIGEST_HEX_SIZE];

    memset(million, 'a', sizeof million);
    int fd = open(test_file("a", million, sizeof million), O_RDONLY);
    assert_ok(digest_of_file(&digest, fd, "a", &err));
    digest_to_hex(hex, &digest);
    ck_assert_str_eq(hex, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
    close(fd);
}
END_TEST

START_TEST(user_text_cannot_forge_a_log_line)
{
    struct error err;
    struct buffer text = {0};
    const char *path = test_file("log", "", 0);

    ck_assert_ptr_nonnull(freopen(path, "w", stderr));
    log_debug("hidden");
    log_warning("a\nb\x1b[2J\xff\xc3\xa9");
    fflush(stderr);
    assert_ok(file_read(path, KIB, &text, &err));
    ck_assert_str_eq(strchr(text.data, ' '), " warning a\\x0ab\\x1b[2J\\xff\xc3\xa9\n");
    buffer_release(&text);
}
END_TEST

static const struct {
    const char *networks, *peer;
    bool admitted;
} peer_cases[] = {
    {"", "192.0.2.1", true},
    {"192.0.2.1", "192.0.2.1", true},
    {"192.0.2.1", "192.0.2.0", false},
    {"192.0.2.64/27", "192.0.2.95", true},
    {"192.0.2.64/27", "192.0.2.96", false},
    {"192.0.2.64/27", "::ffff:192.0.2.64", true},
    {"::1, 2001:db8::/33", "2001:db8:7fff::1", true},
    {"::1, 2001:db8::/33", "2001:db8:8000::1", false},
    {"0.0.0.0/0", "192.0.2.1", true},
    {"0.0.0.0/0", "2001:db8::1", false},
    {"::/0", "192.0.2.1", false},
};

START_TEST(networks_admit_their_own_addresses)
{
    const struct addrinfo numeric = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    struct addrinfo *peer;
    struct networks networks;
    struct error err;

    assert_ok(networks_parse(&networks, peer_cases[_i].networks, &err));
    ck_assert_int_eq(getaddrinfo(peer_cases[_i].peer, NULL, &numeric, &peer), 0);
    ck_assert_int_eq(networks_admit(&networks, peer->ai_addr), peer_cases[_i].admitted);
    freeaddrinfo(peer);
}
END_TEST

START_TEST(mistyped_networks_are_refused)
{
    struct networks networks;
    struct error err;

    assert_fails(networks_parse(&networks, "::1,fuzzer", &err), ERROR_INVALID, "'fuzzer'");
    assert_fails(networks_parse(&networks, "192.0.2.0/", &err), ERROR_INVALID, "0 to 32 bits");
    assert_fails(networks_parse(&networks, "192.0.2.0/33", &err), ERROR_INVALID, "0 to 32 bits");
    assert_fails(networks_parse(&networks, "::/-1", &err), ERROR_INVALID, "0 to 128 bits");
    assert_fails(networks_parse(&networks, "192.0.2.0/2", &err), ERROR_INVALID, "bits set past");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("base");
    TCase *tcase = test_case(suite, "base");

    tcase_add_test(tcase, errors_gain_context_and_keep_their_kind);
    tcase_add_test(tcase, sizes_that_overflow_are_refused);
    tcase_add_loop_test(tcase, buffers_format_text_of_any_length, 126, 131);
    tcase_add_loop_test(tcase, invalid_utf8_is_replaced, 0, COUNT_OF(lossy_cases));
    tcase_add_test(tcase, a_failed_write_leaves_the_old_file_and_no_other);
    tcase_add_test(tcase, a_replaced_file_follows_the_umask);
    tcase_add_test(tcase, a_sweep_takes_its_path_literally);
    tcase_add_loop_test(tcase, long_strings_parse_as_jansson_parses_them, 0, 15 * 4);
    tcase_add_test(tcase, reals_are_written_as_printf_writes_them);
    tcase_add_test(tcase, json_is_held_to_its_limits);
    tcase_add_test(tcase, a_file_hashes_to_the_published_vector);
    tcase_add_test(tcase, user_text_cannot_forge_a_log_line);
    tcase_add_loop_test(tcase, networks_admit_their_own_addresses, 0, COUNT_OF(peer_cases));
    tcase_add_test(tcase, mistyped_networks_are_refused);
    return suite;
}
