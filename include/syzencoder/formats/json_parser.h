/* yajl's streaming parser, made to survive a failed allocation. */
#pragma once

#include "syzencoder/base/error.h"

#include <setjmp.h>
#include <yajl/yajl_parse.h>

enum { JSON_PARSER_BLOCKS = 8 };

/* Set the first three members, and zero the rest. */
struct json_parser {
    const yajl_callbacks *callbacks;
    void *context;
    bool takes_several; /* values, one after another */

    yajl_handle yajl; /* NULL until it is fed */
    jmp_buf escape;
    void *blocks[JSON_PARSER_BLOCKS];
};

enum json_progress {
    JSON_GOES_ON,
    JSON_STOPPED, /* by a callback; the error is not touched */
    JSON_MALFORMED,
    JSON_NO_MEMORY,
};

/* NULL as the text ends the input. After any failure, release the parser. */
enum json_progress json_parser_feed(struct json_parser *parser, const char *text, size_t size,
                                    struct error *err);

/* It can then be fed a new input. */
void json_parser_release(struct json_parser *parser);
