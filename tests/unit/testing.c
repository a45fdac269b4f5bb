#include "testing.h"

#include "syzencoder/base/file.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char root[] = "/tmp/syzencoder-test-XXXXXX";

TCase *test_case(Suite *suite, const char *name)
{
    TCase *tcase = tcase_create(name);

    tcase_set_timeout(tcase, 120);
    suite_add_tcase(suite, tcase);
    return tcase;
}

const char *test_folder(void)
{
    static char path[64];
    struct error err;

    /* Check forks for each test. */
    snprintf(path, sizeof path, "%s/%d", root, (int)getpid());
    assert_ok(file_make_folders(path, &err));
    return path;
}

const char *test_file(const char *name, const void *bytes, size_t size)
{
    static char path[PATH_MAX];
    struct error err;

    snprintf(path, sizeof path, "%s/%s", test_folder(), name);
    *strrchr(path, '/') = '\0';
    assert_ok(file_make_folders(path, &err));
    path[strlen(path)] = '/';
    assert_ok(file_replace(path, bytes, size, &err));
    return path;
}

float random_between(struct random *random, float low, float high)
{
    return low + (high - low) * (float)(random_next(random) >> 40) * 0x1p-24F;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int main(void)
{
    if (!mkdtemp(root)) {
        perror(root);
        return EXIT_FAILURE;
    }

    SRunner *runner = srunner_create(test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
