#include "syzencoder/base/network.h"

#include "syzencoder/base/log.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALL_BITS = 128, MAPPED_BITS = 96, MAPPED_BYTES = MAPPED_BITS / 8 };

static bool is_v4(const struct ip_address *address)
{
    return IN6_IS_ADDR_V4MAPPED(&address->bits);
}

static struct ip_address from_v4(struct in_addr v4)
{
    struct ip_address address = {.bits.s6_addr = {[10] = 0xff, 0xff}};

    memcpy(address.bits.s6_addr + MAPPED_BYTES, &v4, sizeof v4);
    return address;
}

struct ip_address ip_address_of(const struct sockaddr *name)
{
    if (name->sa_family == AF_INET)
        return from_v4(((const struct sockaddr_in *)name)->sin_addr);
    if (name->sa_family == AF_INET6)
        return (struct ip_address){((const struct sockaddr_in6 *)name)->sin6_addr};
    return (struct ip_address){0};
}

bool ip_address_equal(const struct ip_address *a, const struct ip_address *b)
{
    return IN6_ARE_ADDR_EQUAL(&a->bits, &b->bits);
}

bool ip_address_parse(struct ip_address *address, const char *text, struct error *err)
{
    struct in_addr v4;

    if (inet_pton(AF_INET, text, &v4) != 1)
        return inet_pton(AF_INET6, text, &address->bits) == 1 ||
               error_set(err, ERROR_INVALID, "'%s' is not an IP address in numbers", text);
    *address = from_v4(v4);
    return true;
}

void ip_address_format(char out[INET6_ADDRSTRLEN], const struct ip_address *address)
{
    if (is_v4(address))
        inet_ntop(AF_INET, address->bits.s6_addr + MAPPED_BYTES, out, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, &address->bits, out, INET6_ADDRSTRLEN);
}

void ip_endpoint_format(char out[ENDPOINT_SIZE], const struct ip_address *address, unsigned port)
{
    char host[INET6_ADDRSTRLEN];

    ip_address_format(host, address);
    snprintf(out, ENDPOINT_SIZE, is_v4(address) ? "%s:%hu" : "[%s]:%hu", host, (uint16_t)port);
}

/* So that ::/0 does not let in all of IPv4, the families must agree too. */
static bool contains(const struct network *network, struct ip_address address)
{
    if (is_v4(&address) != is_v4(&network->base))
        return false;
    for (unsigned bit = network->prefix; bit < ALL_BITS; bit++)
        address.bits.s6_addr[bit / 8] &= ~(0x80 >> bit % 8);
    return ip_address_equal(&address, &network->base);
}

static bool parse_network(struct network *network, char *text, struct error *err)
{
    char *bits = text;
    const char *host = strsep(&bits, "/");
    unsigned skipped = strchr(host, ':') ? 0 : MAPPED_BITS;

    network->prefix = ALL_BITS;
    if (!ip_address_parse(&network->base, host, err))
        return false;
    if (!bits)
        return true;

    unsigned long count = strtoul(bits, NULL, 10);
    if (!bits[0] || bits[strspn(bits, "0123456789")] || count > ALL_BITS - skipped)
        return error_set(err, ERROR_INVALID, "%s/%s: expected 0 to %u bits after the slash", host,
                         bits, ALL_BITS - skipped);
    network->prefix = skipped + (unsigned)count;
    /* Such a slip, as /2 for /24, would let in far more hosts than was meant. */
    return contains(network, network->base) ||
           error_set(err, ERROR_INVALID, "%s/%s: the address has bits set past the first %s", host,
                     bits, bits);
}

bool networks_parse(struct networks *networks, const char *text, struct error *err)
{
    static const char separators[] = ", \t";

    networks->count = 0;
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        char word[INET6_ADDRSTRLEN + sizeof "/128"];

        if (length >= sizeof word)
            return error_set(err, ERROR_INVALID, "'%.*s' is not a network", (int)length, text);
        if (networks->count == NETWORKS_MOST)
            return error_set(err, ERROR_INVALID, "more than %d networks", NETWORKS_MOST);
        snprintf(word, sizeof word, "%.*s", (int)length, text);
        if (!parse_network(&networks->list[networks->count++], word, err))
            return false;
        text += length;
    }
    return true;
}

bool networks_contain(const struct networks *networks, const struct ip_address *address)
{
    for (size_t i = 0; i < networks->count; i++)
        if (contains(&networks->list[i], *address))
            return true;
    return networks->count == 0;
}

bool networks_admit(const struct networks *networks, const struct sockaddr *peer)
{
    struct ip_address address = ip_address_of(peer);
    char host[INET6_ADDRSTRLEN];

    if (!networks || networks_contain(networks, &address))
        return true;
    ip_address_format(host, &address);
    log_info("refused a connection from %s, which is in none of the allowed networks", host);
    return false;
}
