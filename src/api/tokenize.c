/* POST /v1/tokenize */
#include "endpoint.h"
#include "operation.h"

#include <string.h>

/* An id, two offsets and their punctuation. A piece spells a byte in at most two. */
enum { TOKEN_SIZE = 32, PIECE_SIZE_PER_BYTE = 2 };

static size_t reply_size(const struct query *query, const struct input *input)
{
    (void)query;
    return input->tokens.count * TOKEN_SIZE + input_bytes_read(input) * PIECE_SIZE_PER_BYTE;
}

static void write_result(const struct query *query, const struct item *item, struct buffer *out)
{
    const struct tokens *tokens = &item->input.tokens;

    buffer_puts(out, "\"ids\":[");
    for (size_t i = 0; i < tokens->count; i++)
        buffer_printf(out, "%s%u", i > 0 ? "," : "", tokens->ids[i]);

    buffer_puts(out, "],\"pieces\":[");
    for (size_t i = 0; i < tokens->count; i++) {
        const char *piece = tokenizer_piece(query->service->model->tokenizer, tokens->ids[i]);

        json_write_separator(out, i);
        json_write_string(out, piece, piece ? strlen(piece) : 0);
    }

    buffer_puts(out, "],\"offsets\":[");
    for (size_t i = 0; i < tokens->count; i++) {
        struct span source = program_source_span(&item->input.program, tokens->offsets[i]);

        buffer_printf(out, "%s[%zu,%zu]", i > 0 ? "," : "", source.start, source.end);
    }
    buffer_puts(out, "]");
}

const struct operation tokenize_operation = {
    .whole_programs = true,
    .reply_size = reply_size,
    .write = write_result,
};

const struct endpoint tokenize_endpoint = {
    .fields = TAKES_PROGRAMS,
    .operation = &tokenize_operation,
    .prepare = prepare_programs,
    .respond = respond_with_results,
};
