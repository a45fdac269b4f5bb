#include "command.h"
#include "syzencoder/base/clock.h"
#include "syzencoder/base/environment.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"

#include <curl/curl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_ADDRESS "127.0.0.1:8470"
#define ROUTE           "/readyz"

enum { PAUSE_MS = 100 };

static struct settings {
    double wait;
    double timeout;
} settings;

static const struct option_spec specs[] = {
    {"wait", OPTION_REAL, offsetof(struct settings, wait), "SECONDS",
     .help = "Keep trying for this long.", .flag_only = true},
    {"timeout", OPTION_REAL, offsetof(struct settings, timeout), "SECONDS", "5",
     "How long one try may take.", .minimum = 0.001, .maximum = 3600, .flag_only = true},
    {0},
};

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static char *url_under(const char *base, struct error *err)
{
    size_t length = strlen(base);

    if (length > strlen(ROUTE) && strcmp(base + length - strlen(ROUTE), ROUTE) == 0)
        length -= strlen(ROUTE);
    else if (base[length - 1] == '/')
        length--;
    return memory_format(err, "%.*s" ROUTE, (int)length, base);
}

static bool ends_with_port(const char *address)
{
    const char *colon = strrchr(address, ':');

    if (!colon || colon[1 + strspn(colon + 1, "0123456789")])
        return false;

    long port = strtol(colon + 1, NULL, 10);
    return port >= 1 && port <= 65535;
}

static char *url_of(const char *address, struct error *err)
{
    static const char *const wildcards[][2] = {
        {":", "127.0.0.1"}, {"*:", "127.0.0.1"}, {"0.0.0.0:", "127.0.0.1"}, {"[::]:", "[::1]"}};
    const char *socket_path = after_prefix(address, "unix:");

    if (socket_path && *socket_path)
        return url_under("http://localhost", err);
    if (after_prefix(address, "http://") || after_prefix(address, "https://"))
        return url_under(address, err);
    if (strchr(address, '/') || !ends_with_port(address)) {
        error_set(err, ERROR_INVALID, "expected HOST:PORT, unix:PATH or a URL, not '%s'", address);
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(wildcards); i++) {
        const char *port = after_prefix(address, wildcards[i][0]);

        if (port)
            return memory_format(err, "http://%s:%s" ROUTE, wildcards[i][1], port);
    }
    return memory_format(err, "http://%s" ROUTE, address);
}

static size_t discard_body(char *bytes, size_t one, size_t size, void *context)
{
    (void)bytes, (void)one, (void)context;
    return size;
}

static bool configure_curl(CURL *curl, const char *address, struct error *err)
{
    const char *authorities = environment_certificates();
    char *url = url_of(address, err);

    if (!url)
        return false;
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard_body);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)(settings.timeout * 1000));

    /* A proxy from the environment would answer for itself, or reach its own loopback. */
    bool ok = !curl_easy_setopt(curl, CURLOPT_PROXY, "") &&
              !curl_easy_setopt(curl, CURLOPT_URL, url) &&
              !curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, after_prefix(address, "unix:")) &&
              !(authorities && curl_easy_setopt(curl, CURLOPT_CAINFO, authorities));
    free(url);
    return ok || error_no_memory(err);
}

static bool is_ready(CURL *curl, struct error *err)
{
    CURLcode code = curl_easy_perform(curl);
    long status = 0;

    if (code != CURLE_OK)
        return error_set(err, code == CURLE_URL_MALFORMAT ? ERROR_INVALID : ERROR_UNAVAILABLE, "%s",
                         curl_easy_strerror(code));
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status == 200 || error_set(err, ERROR_UNAVAILABLE, ROUTE " answers HTTP %ld", status);
}

static bool wait_until_ready(CURL *curl, const char *address, struct error *err)
{
    double deadline = clock_seconds() + settings.wait;

    while (!is_ready(curl, err)) {
        if (err->kind == ERROR_INVALID || clock_seconds() >= deadline)
            return error_prefix(err, "no daemon is ready at %s", address);
        poll(NULL, 0, PAUSE_MS);
    }
    return true;
}

static enum outcome ping(struct operands operands, struct error *err)
{
    const char *address = operands.count > 0
                              ? operands.values[0]
                              : environment_get("SYZENCODER_LISTEN", DEFAULT_ADDRESS);
    CURL *curl = curl_easy_init();
    bool ready = (curl || error_no_memory(err)) && configure_curl(curl, address, err) &&
                 wait_until_ready(curl, address, err);

    curl_easy_cleanup(curl);
    if (ready)
        return OUTCOME_DONE;
    return err->kind == ERROR_INVALID ? OUTCOME_MISUSED : OUTCOME_FAILED;
}

const struct command ping_command = {
    .name = "ping",
    .operands = "[ADDRESS]",
    .most_operands = 1,
    .summary = "Find out whether a daemon is ready",
    .details = "Exits with 0 once a daemon answers GET " ROUTE " with 200, or else with 1.\n"
               "\n"
               "ADDRESS is HOST:PORT, unix:PATH or a URL. It defaults to SYZENCODER_LISTEN, or\n"
               "to " DEFAULT_ADDRESS ". A wildcard host means loopback. No proxy is used.\n",
    .options = {{"Flags", specs, &settings}},
    .run = ping,
};
