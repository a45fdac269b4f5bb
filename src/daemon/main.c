#include "daemon.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { EXIT_MISUSED = 2 };

static void prepare_process(void)
{
    struct rlimit files;

    /* A closed socket and a full quota are errors to report, not reasons to die. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    /* Twice libuv's default, so that a few large requests leave threads for the small ones. */
    setenv("UV_THREADPOOL_SIZE", "8", false);

#ifdef M_MMAP_THRESHOLD
    /* glibc would raise this after each large body, and then keep such memory in every arena. */
    mallopt(M_MMAP_THRESHOLD, 256 * KIB);
    mallopt(M_ARENA_MAX, 4);
#endif
}

static bool check_classifier_dir(const char *path, struct error *err)
{
    DIR *folder = path ? opendir(path) : NULL;

    if (folder)
        closedir(folder);
    return !path || folder || error_from_errno(err, "cannot read the classifier folder %s", path);
}

static bool run(const struct settings *settings, struct error *err)
{
    struct keys keys = {0};
    bool ok = keys_read(&keys, settings, err) &&
              check_classifier_dir(settings->service.classifier_dir, err);

    if (ok && settings->check_config) {
        struct http_settings http = daemon_http_settings(settings, &keys);

        ok = http_settings_check(&http, err);
        if (ok)
            puts("The configuration is valid.");
    } else if (ok) {
        prepare_process();
        ok = daemon_run(settings, &keys, err);
    }
    keys_release(&keys);
    return ok;
}

int main(int argc, char **argv)
{
    struct settings settings = {0};
    struct error err;
    int status = EXIT_SUCCESS;

    if (!settings_read(&settings, argc, argv, &err)) {
        fprintf(stderr, "syzencoderd: %s\nSee 'syzencoderd --help'.\n", err.message);
        status = EXIT_MISUSED;
    } else if (settings.help) {
        settings_print_help(&settings);
    } else if (settings.version) {
        puts("syzencoderd " PACKAGE_VERSION);
    } else if (settings.print_config) {
        settings_print_config(&settings);
    } else {
        log_set_level(settings.log_level);
        if (!run(&settings, &err)) {
            log_error("%s", err.message);
            status = EXIT_FAILURE;
        }
    }
    settings_release(&settings);
    return status;
}
