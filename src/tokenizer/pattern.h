/* Regular expressions over valid UTF-8. Threads share a pattern; each needs its own matcher. */
#pragma once

#include "segment.h"

#include "syzencoder/base/error.h"

struct pattern;

/* A zeroed struct is ready for use. */
struct matcher {
    void *data;
};

enum pattern_result {
    PATTERN_FOUND,
    PATTERN_ABSENT, /* no match starts before match->start; past it, an open segment cannot tell */
    PATTERN_FAILED,
};

/* `source` is in Oniguruma's syntax, unless it is `literal`. */
struct pattern *pattern_new(const char *source, bool literal, struct error *err);
void pattern_free(struct pattern *pattern);

/* Finds the first match at or after `from`. */
enum pattern_result pattern_find(const struct pattern *pattern, struct matcher *matcher,
                                 struct segment subject, size_t from, struct span *match,
                                 struct error *err);

void matcher_release(struct matcher *matcher);
