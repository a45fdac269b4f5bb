#include "settings.h"

#include "syzencoder/base/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_CONFIG SYSCONFDIR "/syzencoderd.conf"
#define FIELD(member)  offsetof(struct settings, member)
#define A_YEAR         3.2e7

static const struct option_spec server_options[] = {
    {"listen", OPTION_TEXT, FIELD(listen), "ADDRESS", "127.0.0.1:8470",
     .help = "Listen on HOST:PORT or unix:PATH, unless systemd passes a socket."},
    {"classifier-dir", OPTION_TEXT, FIELD(service.classifier_dir), "DIR",
     .help = "Serve each NAME.safetensors in this folder as the classifier NAME. The default is "
             "systemd's state folder, or else --state-dir."},
    {"api-key-file", OPTION_TEXT, FIELD(api_key_file), "FILE",
     .help = "Require the key in this file from clients. The default is the systemd credential "
             "api-key."},
    {"admin-key-file", OPTION_TEXT, FIELD(admin_key_file), "FILE",
     .help = "Let the key in this file change classifiers and campaigns. The default is the "
             "systemd credential admin-key."},
    {"allow-anonymous", OPTION_SWITCH, FIELD(allow_anonymous),
     .help = "Listen beyond loopback even though there is no API key."},
    {"allowed-hosts", OPTION_TEXT, FIELD(allowed_hosts), "NAMES",
     .help = "On loopback without a key, also answer to these comma-separated host names."},
    {"drain-seconds", OPTION_REAL, FIELD(drain_seconds), "SECONDS", "60",
     "When stopping, wait this long for accepted requests.", .maximum = A_YEAR},
    {"log-level", OPTION_CHOICE, FIELD(log_level), "LEVEL", "info", "Log this much.",
     .choices = log_level_names},
    {0},
};

static const struct option_spec connection_options[] = {
    {"max-body-bytes", OPTION_COUNT, FIELD(http.body_bytes), "N", "16777216",
     "Limit a request's body.", .minimum = 1},
    {"max-upload-bytes", OPTION_COUNT, FIELD(http.upload_bytes), "N", "536870912",
     "Limit an uploaded classifier file.", .minimum = 1},
    {"max-buffered-bytes", OPTION_COUNT, FIELD(http.buffered_bytes), "N", "268435456",
     "Limit the bodies and unsent replies of all connections together.", .minimum = 1},
    {"max-connections", OPTION_COUNT, FIELD(http.connections), "N", "512",
     "Limit the open connections.", .minimum = 1, .maximum = 1000000},
    {"header-seconds", OPTION_REAL, FIELD(http.header_seconds), "SECONDS", "30",
     "Wait this long for a request's headers.", .minimum = 0.01, .maximum = A_YEAR},
    {"body-seconds", OPTION_REAL, FIELD(http.body_seconds), "SECONDS", "60",
     "Wait this long for a client to send a body or take a reply.", .minimum = 0.01,
     .maximum = A_YEAR},
    {"work-seconds", OPTION_REAL, FIELD(http.work_seconds), "SECONDS", "0",
     "Give up a request after this long, or never with 0.", .maximum = A_YEAR},
    {0},
};

static const struct option_spec general_options[] = {
    {"config", OPTION_TEXT, FIELD(config), "FILE",
     .help = "The configuration file; also SYZENCODER_CONFIG. Without it, " DEFAULT_CONFIG
             " if that exists.",
     .flag_only = true},
    {"check-config", OPTION_SWITCH, FIELD(check_config),
     .help = "Check the settings, the keys and the model, and exit.", .flag_only = true},
    {"print-config", OPTION_SWITCH, FIELD(print_config),
     .help = "Print a configuration file of the defaults.", .flag_only = true},
    {"version", OPTION_SWITCH, FIELD(version), .help = "Print the version.", .flag_only = true},
    {"help", OPTION_SWITCH, FIELD(help), .help = "Print this help.", .letter = 'h',
     .flag_only = true},
    {0},
};

struct groups {
    struct option_group list[12];
};

static struct groups groups_for(struct settings *settings)
{
    return (struct groups){{
        {"Model", service_model_options, &settings->service},
        {"Server", server_options, settings},
        {"Learning", online_options, &settings->online},
        {"Replicas", follower_options, &settings->follower},
        {"SyzPilot", syzpilot_options, &settings->syzpilot},
        {"Computing", service_compute_options, &settings->service},
        {"Limits on requests", service_admission_options, &settings->service},
        {"Limits on work", service_limit_options, &settings->service},
        {"Limits on connections", connection_options, settings},
        {"General", general_options, settings},
    }};
}

static const char *config_path(const struct settings *settings)
{
    const char *named =
        settings->config ? settings->config : environment_get("SYZENCODER_CONFIG", NULL);

    return named ? named : access(DEFAULT_CONFIG, F_OK) == 0 ? DEFAULT_CONFIG : NULL;
}

/* The flags are read twice, as they both name the file and override it. */
bool settings_read(struct settings *settings, int argc, char **argv, struct error *err)
{
    struct groups groups = groups_for(settings);

    if (!options_parse(groups.list, argc, argv, NULL, err))
        return false;

    const char *path = config_path(settings);
    if (!path || settings->help || settings->version ||
        (settings->print_config && !settings->check_config))
        return true;

    char *copy = memory_copy(path, strlen(path), err);
    bool ok = copy && options_parse_with_file(groups.list, copy, argc, argv, err);
    free(copy);
    return ok;
}

void settings_release(struct settings *settings)
{
    options_release(groups_for(settings).list);
}

void settings_print_help(struct settings *settings)
{
    fputs("Usage: syzencoderd [FLAG]...\n"
          "\n"
          "Serves embeddings, classifications and attributions of syzkaller programs over\n"
          "HTTP. The flag --cache-mb is also the variable SYZENCODER_CACHE_MB and the\n"
          "configuration key cache-mb, and so on. Flags win, then variables, then the file.\n",
          stdout);
    options_print_help(stdout, groups_for(settings).list);
}

void settings_print_config(struct settings *settings)
{
    options_print_config(stdout, groups_for(settings).list);
}
