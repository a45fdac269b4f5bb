#include "internal.h"

#include "syzencoder/base/digest.h"

#include <nettle/memops.h>
#include <stdio.h>
#include <string.h>

bool http_guard_settings(const struct http_settings *settings, const struct listener *listener,
                         struct error *err)
{
    if (settings->api_key && !settings->api_key[0])
        return error_set(err, ERROR_INVALID, "the API key is empty");
    if (settings->admin_key && !settings->admin_key[0])
        return error_set(err, ERROR_INVALID, "the admin key is empty");
    if (listener->scope == LISTENER_NETWORK && !settings->api_key && !settings->allow_anonymous)
        return error_set(err, ERROR_INVALID,
                         "other hosts can reach %s: set a key with --api-key-file, or pass "
                         "--allow-anonymous to serve anyone",
                         listener->address);
    return true;
}

/* What follows `prefix` in `text`, ignoring case, or NULL. */
static const char *after_prefix(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncasecmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* An https origin counts too: a proxy in front may have ended the TLS. */
static bool is_own_origin(const char *origin, const char *host)
{
    const char *authority = after_prefix(origin, "http://");

    if (!authority)
        authority = after_prefix(origin, "https://");
    return authority && host && strcasecmp(authority, host) == 0;
}

static bool is_listed(const char *list, const char *name)
{
    static const char separators[] = ", []";

    while (list && *(list += strspn(list, separators))) {
        size_t length = strcspn(list, separators);

        if (length == strlen(name) && strncasecmp(list, name, length) == 0)
            return true;
        list += length;
    }
    return false;
}

static bool is_own_host(const char *host, const char *allowed_hosts)
{
    bool bracketed = host[0] == '[';
    const char *start = host + bracketed;
    size_t length = strcspn(start, bracketed ? "]" : ":");
    char name[256];

    if (length >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)length, start);
    return strcasecmp(name, "localhost") == 0 || listener_is_loopback(name) ||
           is_listed(allowed_hosts, name);
}

bool http_guard_browser(const struct http_settings *settings, enum listener_scope scope,
                        const char *host, const char *origin, struct error *err)
{
    if (origin && !is_own_origin(origin, host))
        return error_set(err, ERROR_FORBIDDEN, "requests from the origin '%.200s' are not allowed",
                         origin);
    /* A page can point its own name at loopback, and then its origin matches the host. */
    if (scope == LISTENER_LOOPBACK && !settings->api_key && host &&
        !is_own_host(host, settings->allowed_hosts))
        return error_set(err, ERROR_FORBIDDEN,
                         "the host '%.200s' is not this server's name: add it to --allowed-hosts",
                         host);
    return true;
}

/* Comparing digests hides the key's length as well as its bytes. */
static bool is_key(const char *token, const char *key)
{
    if (!key)
        return false;

    size_t length = strlen(token);
    while (length > 0 && strchr(" \t", token[length - 1]))
        length--;

    struct digest offered = digest_of(token, length);
    struct digest expected = digest_of(key, strlen(key));
    return memeql_sec(offered.bytes, expected.bytes, DIGEST_SIZE);
}

bool http_guard_key(const struct http_settings *settings, enum http_access access,
                    const char *authorization, struct error *err)
{
    if (access == HTTP_ACCESS_OPEN || (access == HTTP_ACCESS_USER && !settings->api_key))
        return true;
    if (access == HTTP_ACCESS_ADMIN && !settings->admin_key)
        return error_set(err, ERROR_FORBIDDEN,
                         "this route is off: the server was started without --admin-key-file");

    const char *token = authorization ? after_prefix(authorization, "Bearer ") : NULL;
    if (!token)
        return error_set(err, ERROR_UNAUTHENTICATED,
                         "a key is needed: send 'Authorization: Bearer KEY'");
    token += strspn(token, " ");

    bool admin = is_key(token, settings->admin_key);
    bool user = is_key(token, settings->api_key);
    if (!admin && !user)
        return error_set(err, ERROR_UNAUTHENTICATED, "the key is not valid");
    return admin || access == HTTP_ACCESS_USER ||
           error_set(err, ERROR_FORBIDDEN, "this route needs the admin key");
}
