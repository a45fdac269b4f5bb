/* Says what was given in place of a program. */
#include "syzencoder/syz/program.h"

#include "syzencoder/base/macros.h"

#include <string.h>

#define BYTES(literal) literal, sizeof(literal) - 1

static const struct signature {
    size_t offset;
    const char *bytes;
    size_t size;
    const char *what;
} signatures[] = {
    {0, BYTES("\x1f\x8b\x08"), "compressed with gzip; unpack it first"},
    {0, BYTES("\3757zXZ\0"), "compressed with xz; unpack it first, as with xzcat"},
    {0, BYTES("\x28\xb5\x2f\xfd"), "compressed with zstd; unpack it first, as with zstdcat"},
    {4, BYTES("1AY&SY"), "compressed with bzip2; unpack it first, as with bzcat"},
    {0, BYTES("PK\x03\x04"),
     "a zip archive; unpack it first, or if it is a workbook save it as CSV"},
    {0, BYTES("7z\xbc\xaf\x27\x1c"), "a 7z archive; unpack it first"},
    {257, BYTES("ustar\0"), "a tar archive; unpack it first"},
    {257, BYTES("ustar  \0"), "a tar archive; unpack it first"},
    {0, BYTES("\177ELF"), "an executable; use the syz reproducer"},
    {0, BYTES("\xdb\xad\x0b\0"), "a corpus.db; give it to the syzencoder command"},
    {0, BYTES("\x93NUMPY"), "a NumPy array"},
    {0, BYTES("\xff\xfe\0\0"), "UTF-32 text; save it as UTF-8"},
    {0, BYTES("\0\0\xfe\xff"), "UTF-32 text; save it as UTF-8"},
};

#define C_REPRODUCER  "a C reproducer; use the syz reproducer that goes with it"
#define KERNEL_REPORT "a kernel report; use the crash's syz reproducer or its execution log"
#define WEB_PAGE      "a web page; download the reproducer's own text"

static const struct clue {
    const char *bytes;
    size_t size;
    const char *what;
} clues[] = {
    {BYTES("\0"), "binary data, or UTF-16 without a byte-order mark"},
    {BYTES("Syzkaller hit '"), KERNEL_REPORT},
    {BYTES("<!DOCTYPE html"), WEB_PAGE},
    {BYTES("<!doctype html"), WEB_PAGE},
    {BYTES("<html"), WEB_PAGE},
    {BYTES("#include <"), C_REPRODUCER},
    {BYTES("syscall(__NR_"), C_REPRODUCER},
    {BYTES("Call Trace:"), KERNEL_REPORT},
    {BYTES("Call trace:"), KERNEL_REPORT},
    {BYTES("BUG: "), KERNEL_REPORT},
    {BYTES("WARNING: "), KERNEL_REPORT},
    {BYTES("RIP: "), KERNEL_REPORT},
    {BYTES("Kernel panic"), KERNEL_REPORT},
    {BYTES("\xc2\xa0="), "pasted text; replace its no-break spaces with blanks"},
};

bool diagnose_format(const char *bytes, size_t size, struct error *err)
{
    for (const struct signature *s = signatures; s < signatures + COUNT_OF(signatures); s++) {
        if (size >= s->offset + s->size && memcmp(bytes + s->offset, s->bytes, s->size) == 0)
            return error_set(err, ERROR_INVALID, "this is not a program: it is %s", s->what);
    }
    return true;
}

static bool diagnose_text(const char *text, size_t size, struct error *err)
{
    for (const struct clue *clue = clues; clue < clues + COUNT_OF(clues); clue++) {
        if (memmem(text, size, clue->bytes, clue->size))
            return error_set(err, ERROR_INVALID, "this is not a program: it looks like %s",
                             clue->what);
    }
    return true;
}

static bool lost_its_line_ends(const char *source, size_t size)
{
    return size > 0 && !memchr(source, '\n', size) && memchr(source, '(', size);
}

bool program_check(const struct program *program, const char *source, struct error *err)
{
    if (program->raw)
        return true;
    if (!diagnose_format(source, program->source_size, err))
        return false;
    if (program->line_count == 0 && lost_its_line_ends(source, program->source_size))
        return error_set(err, ERROR_INVALID,
                         "the program has no call: it is one line, and all a comment. If its line "
                         "ends were lost, as with curl -d, send it with --data-binary");
    if (program->line_count == 0)
        return error_set(err, ERROR_INVALID, "the program has no call: it is empty%s",
                         program->source_size > 0 ? " but for comments and blanks" : "");

    /* C and kernel reports have the odd line in the shape of a call, such as WARN_ON(x). */
    bool mostly_calls = program->call_count >= program->line_count - program->call_count;
    const struct buffer *decoded = &program->decoded;
    if (!mostly_calls && !(decoded->data ? diagnose_text(decoded->data, decoded->size, err)
                                         : diagnose_text(source, program->source_size, err)))
        return false;
    return program->call_count > 0 ||
           error_set(err, ERROR_INVALID,
                     "the program has no call: line %zu is not like 'r0 = name(arguments)'",
                     program->lines[0].number);
}
