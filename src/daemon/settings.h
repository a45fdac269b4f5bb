/* The daemon's settings, from its flags, its environment and its configuration file. */
#pragma once

#include "syzencoder/base/log.h"
#include "syzencoder/http/server.h"
#include "syzencoder/online/follower.h"
#include "syzencoder/syzpilot/syzpilot.h"

struct settings {
    struct service_settings service;
    struct online_settings online;
    struct follower_settings follower;
    struct syzpilot_settings syzpilot;
    struct http_limits http;
    char *listen;
    char *api_key_file;
    char *admin_key_file;
    bool allow_anonymous;
    char *allowed_hosts;
    double drain_seconds;
    enum log_level log_level;

    char *config;
    bool check_config;
    bool print_config;
    bool help;
    bool version;
};

/* `settings` starts zeroed, and needs releasing after a failure too. */
bool settings_read(struct settings *settings, int argc, char **argv, struct error *err);
void settings_release(struct settings *settings);

void settings_print_help(struct settings *settings);
void settings_print_config(struct settings *settings);
