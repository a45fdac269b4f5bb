/* yajl uses what it allocates unchecked. So we jump out, and later free all that it was given. */
#include "syzencoder/formats/json_parser.h"

#include <stdlib.h>
#include <string.h>

static void *resize(void *context, void *block, size_t size)
{
    struct json_parser *parser = context;
    size_t i = 0;

    while (i < JSON_PARSER_BLOCKS && parser->blocks[i] != block)
        i++;
    if (i == JSON_PARSER_BLOCKS || !(block = realloc(block, size)))
        longjmp(parser->escape, 1);
    return parser->blocks[i] = block;
}

static void *allocate(void *context, size_t size)
{
    return resize(context, NULL, size);
}

static void free_later(void *context, void *block)
{
    (void)context;
    (void)block;
}

static enum json_progress feed(struct json_parser *parser, const char *text, size_t size,
                               struct error *err)
{
    if (!parser->yajl) {
        parser->yajl =
            yajl_alloc(parser->callbacks, &(yajl_alloc_funcs){allocate, resize, free_later, parser},
                       parser->context);
        yajl_config(parser->yajl, yajl_allow_multiple_values, parser->takes_several);
    }

    yajl_status status = text ? yajl_parse(parser->yajl, (const unsigned char *)text, size)
                              : yajl_complete_parse(parser->yajl);
    if (status != yajl_status_error)
        return status == yajl_status_ok ? JSON_GOES_ON : JSON_STOPPED;

    const char *words = (const char *)yajl_get_error(parser->yajl, 0, NULL, 0);
    error_set(err, ERROR_INVALID, "%.*s", (int)strcspn(words, "\n"), words);
    return JSON_MALFORMED;
}

enum json_progress json_parser_feed(struct json_parser *parser, const char *text, size_t size,
                                    struct error *err)
{
    if (setjmp(parser->escape) == 0)
        return feed(parser, text, size, err);
    error_no_memory(err);
    return JSON_NO_MEMORY;
}

void json_parser_release(struct json_parser *parser)
{
    for (size_t i = 0; i < JSON_PARSER_BLOCKS; i++) {
        free(parser->blocks[i]);
        parser->blocks[i] = NULL;
    }
    parser->yajl = NULL;
}
