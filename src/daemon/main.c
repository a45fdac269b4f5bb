#include "daemon.h"
#include "supervisor.h"

#include "syzencoder/base/environment.h"
#include "syzencoder/base/key.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_MISUSED = 2 };

/* From the file that the settings name, or else from systemd's credentials. */
static bool read_key(char **key, const char *file, const char *credential, struct error *err)
{
    const char *credentials = environment_get("CREDENTIALS_DIRECTORY", NULL);

    if (file)
        return (*key = key_read(file, err)) != NULL;
    if (!credentials)
        return true;

    char *path = memory_format(err, "%s/%s", credentials, credential);
    bool ok = path && (access(path, F_OK) != 0 || (*key = key_read(path, err)));
    free(path);
    return ok;
}

static bool check_classifier_dir(const char *path, struct error *err)
{
    DIR *folder = path ? opendir(path) : NULL;

    if (folder)
        closedir(folder);
    return !path || folder || error_from_errno(err, "cannot read the classifier folder %s", path);
}

static bool check_following(const struct settings *settings, bool has_state, struct error *err)
{
    if (!settings->follower.address)
        return true;
    if (settings->syzpilot.listen)
        return error_set(err, ERROR_INVALID,
                         "--syzpilot-listen needs to learn, so it cannot go with --follow");
    return follower_check(&settings->follower, err) &&
           (settings->service.classifier_dir || has_state ||
            error_set(err, ERROR_INVALID,
                      "--follow needs --classifier-dir, for the files that it fetches"));
}

/* At the start this would be an address in use, which systemd would wait out for ever. */
static bool check_addresses(const struct settings *settings, struct error *err)
{
    const char *port = settings->listen ? strrchr(settings->listen, ':') : NULL;

    return !port || !settings->syzpilot.listen || strcmp(port, ":0") == 0 ||
           strcmp(settings->listen, settings->syzpilot.listen) != 0 ||
           error_set(err, ERROR_INVALID, "--listen and --syzpilot-listen are both %s",
                     settings->listen);
}

/* A model that is still to be downloaded cannot be compared with the folder's. */
static bool check_state(const struct settings *settings, struct error *err)
{
    static const atomic_bool no_download = true;
    struct service *service = service_open(&settings->service, &no_download, err);
    bool ok = online_check(&settings->online, service ? service->model : NULL, err);

    service_free(service);
    return ok || error_prefix(err, "--state-dir");
}

static bool run(const struct settings *settings, struct error *err)
{
    struct keys keys = {0};
    bool has_state = settings->online.folder || supervisor_state_folder();
    bool ok = read_key(&keys.api, settings->api_key_file, "api-key", err) &&
              read_key(&keys.admin, settings->admin_key_file, "admin-key", err) &&
              check_classifier_dir(settings->service.classifier_dir, err) &&
              check_following(settings, has_state, err) && check_addresses(settings, err) &&
              syzpilot_check(&settings->syzpilot, has_state, err);

    if (ok && settings->check_config) {
        struct http_settings http = daemon_http_settings(settings, &keys);

        ok = http_settings_check(&http, err) && service_check(&settings->service, err) &&
             (!settings->online.folder || check_state(settings, err));
        if (ok && !settings->print_config)
            puts("The configuration is valid.");
    } else if (ok) {
        ok = process_prepare(err) && daemon_run(settings, &keys, err);
    }
    free(keys.api);
    free(keys.admin);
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
    } else {
        log_set_level(settings.log_level);
        if ((settings.check_config || !settings.print_config) && !run(&settings, &err)) {
            log_error("%s", err.message);
            status = supervisor_exit_status(&err);
        } else if (settings.print_config) {
            settings_print_config(&settings);
        }
        process_finish();
    }
    settings_release(&settings);
    return status;
}
