#pragma once

#include <stdlib.h>

/* An empty variable counts as unset: container and CI files pass unset ones on as empty. */
static inline const char *environment_get(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && *value ? value : fallback;
}

/* The file of certificates that TLS clients should trust, or NULL for the system's. */
static inline const char *environment_certificates(void)
{
    return environment_get("CURL_CA_BUNDLE", environment_get("SSL_CERT_FILE", NULL));
}
