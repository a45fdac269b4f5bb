/* IP addresses, and lists of the networks that may connect. */
#pragma once

#include "syzencoder/base/error.h"

#include <netinet/in.h>
#include <stddef.h>

enum { NETWORKS_MOST = 64, ENDPOINT_SIZE = INET6_ADDRSTRLEN + sizeof "[]:65535" };

/* An IPv4 address is held mapped into IPv6, as a socket of both families reports it. */
struct ip_address {
    struct in6_addr bits;
};

/* All zero unless the family is AF_INET or AF_INET6. */
struct ip_address ip_address_of(const struct sockaddr *name);

bool ip_address_equal(const struct ip_address *a, const struct ip_address *b);
bool ip_address_parse(struct ip_address *address, const char *text, struct error *err);
void ip_address_format(char out[INET6_ADDRSTRLEN], const struct ip_address *address);

/* HOST:PORT or [HOST]:PORT */
void ip_endpoint_format(char out[ENDPOINT_SIZE], const struct ip_address *address, unsigned port);

/* A zeroed struct is empty, and admits everybody. */
struct networks {
    struct network {
        struct ip_address base;
        unsigned prefix; /* in bits of the IPv6 form */
    } list[NETWORKS_MOST];
    size_t count;
};

/* `text` is ADDRESS or ADDRESS/BITS, any number of times, with commas or blanks between. */
bool networks_parse(struct networks *networks, const char *text, struct error *err);

bool networks_contain(const struct networks *networks, const struct ip_address *address);

/* Logs a peer that it refuses. `networks` may be NULL. */
bool networks_admit(const struct networks *networks, const struct sockaddr *peer);
