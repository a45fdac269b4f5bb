/* Regular expressions over valid UTF-8. Threads share a pattern; each needs its own match data. */
#pragma once

#include "segment.h"

#include "syzencoder/base/error.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum pattern_result {
    PATTERN_FOUND,
    PATTERN_ABSENT, /* no match starts before match->start; past it, an open segment cannot tell */
    PATTERN_FAILED,
};

/* `source` is in Oniguruma's syntax, unless it is `literal`. Release with pcre2_code_free(). */
pcre2_code *pattern_new(const char *source, bool literal, struct error *err);

/* Finds the first match at or after `from`. Makes `*data` if it is NULL, for the caller to free. */
enum pattern_result pattern_find(const pcre2_code *pattern, pcre2_match_data **data,
                                 struct segment subject, size_t from, struct span *match,
                                 struct error *err);
