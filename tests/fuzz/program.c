/* The input is a program's source. */
#include "syzencoder/syz/program.h"

#include <assert.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_bodies(const struct program *program, const char *source)
{
    for (size_t i = 0; i < program->line_count; i++) {
        struct span body = program->lines[i].body;
        struct span origin = program_source_span(program, body);

        assert(origin.start < origin.end && origin.end <= program->source_size);
        if (program->utf16_offsets)
            continue;
        assert(span_length(origin) == span_length(body));
        assert(!memcmp(source + origin.start, program->text.data + body.start, span_length(body)));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *source = (const char *)data;
    struct program raw = {0}, once = {0}, twice = {0};
    struct error err;

    if (program_parse(&raw, source, size, true, &err) &&
        program_parse(&once, source, size, false, &err) &&
        program_parse(&twice, once.text.data, once.text.size, false, &err)) {
        check_bodies(&raw, source);
        check_bodies(&once, source);
        /* Cleaning keeps only the reproducer of a manager's report. */
        assert(once.utf16_offsets || raw.call_count == once.call_count ||
               memmem(source, size, PROGRAM_REPORT_HEADING, strlen(PROGRAM_REPORT_HEADING)));
        assert(twice.utf16_offsets ||
               (twice.call_count == once.call_count && twice.text.size == once.text.size));
        assert(!program_check(&once, source, &err) || once.call_count > 0);
    }
    program_release(&raw);
    program_release(&once);
    program_release(&twice);
    return 0;
}
