/*
 * Quantising needs to know what each linear's input looks like. So a few built-in programs go
 * through the encoder as it loads, one layer at a time, and the user has nothing to prepare.
 */
#include "cpu.h"

#include <string.h>

/* Each sample is cut to this many tokens. Changing either changes every int8 result a little. */
enum { SAMPLE_TOKENS = 320 };

#define TERMINAL                                                                                   \
    "r0 = openat$ptmx(0xffffffffffffff9c, &(0x7f0000000040), 0x80202, 0x0)\n"                      \
    "ioctl$TIOCSETD(r0, 0x5423, &(0x7f00000000c0)=0x15)\n"
#define NETLINK                                                                                    \
    "r0 = socket$nl_route(0x10, 0x3, 0x0)\n"                                                       \
    "sendmsg$nl_route(r0, &(0x7f0000000280)={0x0, 0x0, &(0x7f00000001c0)=[@ANYRES32=r1, "          \
    "@IFLA_MTU={0x8, 0x4, 0x7ff}]}, 0x1)\n"
#define XATTR                                                                                      \
    "setxattr$user(&(0x7f0000001300)='./file0\\x00', &(0x7f0000001340)={{0x2, 0x6}, "              \
    "\"7c9e41b0d58a2f63ee1704c9ab35d86f\", [0x9, 0xfffffffb]}, 0x2d, 0x1)\n"

/* A long program shifts all its tokens' states, so one sample is long. */
static const char *const samples[] = {
    (TERMINAL),
    (NETLINK),
    (XATTR),
    (TERMINAL NETLINK XATTR),
    /* Short ones, for the variety of their first tokens: see kernels/quantize.h. */
    "mmap(0x0, 0x1000, 0x3)\n",
    "write$binfmt(r0, 0x0, 0x8)\n",
    "close(r1)\n",
    "sendto$inet(r0, &(0x7f00), 0x4)\n",
    "getsockopt$sock_int(r2, 0x1)\n",
    "ioctl$FIONREAD(r0, 0x541b)\n",
    "mkdirat(r0, './bus')\n",
    "bpf$MAP_CREATE(0x0)\n",
    "prctl$PR_SET_NAME(0xf)\n",
    "socket$unix(0x1, 0x2, 0x0)\n",
    "openat$dir(0xffffffffffffff9c)\n",
    "syz_emit_ethernet(0x2a)\n",
    "listen(0xffffffffffffffff, 0x5)\n",
    "r0 = getpid()\n",
    "mount(0x0, &(0x7f00))\n",
    "poll(0x0, 0x0, 0x64)\n",
    "accept4$inet6(0xffffffffffffffff, &(0x7f0000000080)={0xa, 0x0, @empty}, 0x800)\n",
    "fcntl$setstatus(0xffffffffffffffff, 0x4, 0x2400)\n",
    "recvmmsg(0xffffffffffffffff, &(0x7f0000000100)=[{{0x0, 0x0}}], 0x1, 0x0)\n",
    "setsockopt$packet_int(0xffffffffffffffff, 0x107, 0xa, &(0x7f0000000000)=0x2, 0x4)\n",
    "getdents64(0xffffffffffffffff, &(0x7f0000000200)=\"\"/64, 0x40)\n",
    "io_setup(0x7, &(0x7f0000000000)=<r0=>0x0)\nio_destroy(r0)\n",
    "r0 = syz_open_procfs(0x0, &(0x7f0000000040)='status\\x00')\nlseek(r0, 0x3, 0x1)\n",
    "keyctl$clear(0x7, 0xfffffffffffffffd)\n",
    "unlink(&(0x7f00000000c0)='./file1\\x00')\n",
    "shutdown(0xffffffffffffffff, 0x1)\n",
    "epoll_create1(0x80000)\n",
    "madvise(&(0x7f0000ffc000/0x2000)=nil, 0x2000, 0x4)\n",
};

static size_t sample_limit(const struct model *model)
{
    return min_size(tokenizer_overhead(model->tokenizer) + SAMPLE_TOKENS, model->config.max_tokens);
}

struct workspace *calibration_new(struct compute_context *ctx, const struct encoder *encoder,
                                  struct error *err)
{
    const struct model *model = encoder->model;
    struct tokens tokens[COUNT_OF(samples)] = {0};
    size_t total = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < COUNT_OF(samples); i++) {
        ok = tokenizer_encode(model->tokenizer, &tokens[i], samples[i], strlen(samples[i]),
                              sample_limit(model), err);
        total += tokens[i].count;
    }
    ok = ok &&
         (total > 0 || error_set(err, ERROR_INVALID, "the tokenizer finds no token in a program"));

    struct workspace *workspace = ok ? workspace_new(encoder->device, total, err) : NULL;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        if (workspace && tokens[i].count > 0)
            batch_add(&workspace->batch, tokens[i].ids, tokens[i].count);
        tokens_release(&tokens[i]);
    }
    if (workspace)
        cpu_embed(ctx, encoder, cpu_activations(workspace).input, &workspace->batch);
    return workspace;
}
