/* What every Check suite shares. A test program defines test_suite() and gets main() from here. */
#pragma once

#include "syzencoder/base/error.h"
#include "syzencoder/base/random.h"

#include <check.h>
#include <stdint.h>
#include <string.h>

#define TEST_DATA SOURCE_DIR "/tests/data"

Suite *test_suite(void);

/* Adds a case with a time limit that allows for sanitizers on a busy machine. */
TCase *test_case(Suite *suite, const char *name);

/* A folder of the running test's own, removed when the suite ends. */
const char *test_folder(void);

/* Writes a file into test_folder() and returns its path, which lasts until the next call. */
const char *test_file(const char *name, const void *bytes, size_t size);

float random_between(struct random *random, float low, float high);

/* Both expect a `struct error err` in scope. */
#define assert_ok(call) ck_assert_msg(call, "%s: %s", #call, err.message)

#define assert_fails(call, expected_kind, words)                                                   \
    do {                                                                                           \
        ck_assert_msg(!(call), "%s succeeded", #call);                                             \
        ck_assert_msg(strstr(err.message, words), "'%s' lacks '%s'", err.message, words);          \
        ck_assert_int_eq(err.kind, expected_kind);                                                 \
    } while (0)
