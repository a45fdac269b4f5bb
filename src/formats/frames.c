#include "frames.h"

#include "syzencoder/base/memory.h"
#include "syzencoder/formats/json_parser.h"

#include <stdlib.h>

/* A large kernel has some millions. */
#define MOST_FRAMES      (32 * MIB)
#define MOST_PLACE_BYTES (256 * MIB)

enum member { FROM_LINE, FROM_COLUMN, TO_LINE, TO_COLUMN, PC, PATH, FUNCTION, OTHER };

static const char *const frame_keys[] = {"sl", "sc", "el", "ec", "pc", "file_path", "func_name"};
static const char *const block_keys[] = {"from_line", "from_column", "to_line", "to_column"};

struct frame {
    uint64_t pc;
    uint32_t place;
    int32_t bounds[PC];
};

struct frame_parser {
    struct frame frame;
    struct buffer path, function;
    enum member member;
    unsigned seen; /* a bit for each member */
    size_t depth;
};

static int on_key(void *context, const unsigned char *key, size_t size)
{
    struct frame_parser *p = context;

    for (p->member = p->depth == 1 ? 0 : OTHER; p->member < OTHER; p->member++) {
        if (strlen(frame_keys[p->member]) == size && memcmp(frame_keys[p->member], key, size) == 0)
            break;
    }
    return true;
}

/* The number is followed by some other character. */
static int on_number(void *context, const char *text, size_t size)
{
    struct frame_parser *p = context;

    (void)size;
    if (p->member == PC)
        p->frame.pc = strtoull(text, NULL, 10);
    else if (p->member < PC)
        p->frame.bounds[p->member] = (int32_t)strtol(text, NULL, 10);
    p->seen |= p->member == PC ? 1U << PC : 0;
    return true;
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    struct frame_parser *p = context;

    if (p->member == PATH || p->member == FUNCTION) {
        buffer_append(p->member == PATH ? &p->path : &p->function, text, size);
        p->seen |= 1U << p->member;
    }
    return true;
}

static int on_open(void *context)
{
    ((struct frame_parser *)context)->depth++;
    return true;
}

static int on_close(void *context)
{
    ((struct frame_parser *)context)->depth--;
    return true;
}

static bool add_frame(struct frames *frames, struct frame_parser *p, struct error *err)
{
    if (p->depth > 0 || p->seen != (1U << PC | 1U << PATH | 1U << FUNCTION))
        return error_set(err, ERROR_INVALID, "expected \"pc\", \"file_path\" and \"func_name\"");
    if (frames->count == MOST_FRAMES || frames->places.text.size > MOST_PLACE_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "there are more frames than any kernel has");

    struct frame *list =
        memory_grow(frames->list, &frames->capacity, frames->count + 1, sizeof *list, err);
    if (!list)
        return false;
    frames->list = list;
    buffer_append(&p->path, "", 1);
    buffer_append(&p->path, p->function.data, p->function.size);
    if (!buffer_check(&p->path, err) || !buffer_check(&p->function, err) ||
        !strings_add(&frames->places, p->path.data, p->path.size, &p->frame.place, err))
        return false;
    list[frames->count++] = p->frame;
    buffer_truncate(&p->path, 0);
    buffer_truncate(&p->function, 0);
    p->frame = (struct frame){0};
    p->seen = 0;
    return true;
}

static int by_pc(const void *left, const void *right)
{
    const struct frame *a = left, *b = right;

    return (a->pc > b->pc) - (a->pc < b->pc);
}

bool frames_read(struct frames *frames, struct stream *stream, struct error *err)
{
    static const yajl_callbacks callbacks = {
        .yajl_number = on_number, on_string, on_open, on_key, on_close, on_open, on_close};
    struct frame_parser p = {.member = OTHER};
    struct json_parser json = {&callbacks, &p, .takes_several = true};
    const struct buffer *line = &stream->line;
    enum stream_line status;

    while ((status = stream_read_line(stream, err)) == STREAM_LINE) {
        if (json_parser_feed(&json, line->data, line->size, err) != JSON_GOES_ON ||
            !add_frame(frames, &p, err)) {
            error_prefix(err, "line %zu of /cover", stream->line_number);
            break;
        }
    }
    json_parser_release(&json);
    buffer_release(&p.path);
    buffer_release(&p.function);
    if (frames->list)
        qsort(frames->list, frames->count, sizeof *frames->list, by_pc);
    return status == STREAM_END &&
           (frames->list || error_set(err, ERROR_INVALID, "/cover names no function"));
}

static const char *function_of(const char *place)
{
    return place + strlen(place) + 1;
}

bool frames_list_functions(const struct frames *frames, struct function_table *table,
                           struct error *err)
{
    for (const struct frame *frame = frames->list; frame < frames->list + frames->count; frame++) {
        const char *path = strings_get(&frames->places, frame->place, NULL),
                   *name = function_of(path);
        int32_t from = frame->bounds[FROM_LINE], to = frame->bounds[TO_LINE];

        if (!function_table_note(table, path, strlen(path), name, strlen(name),
                                 from > 0 ? (uint32_t)from : 0, to > 0 ? (uint32_t)to : 0, err))
            return false;
    }
    return true;
}

static size_t first_at(const struct frames *frames, uint64_t pc)
{
    size_t low = 0;

    for (size_t high = frames->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (frames->list[middle].pc < pc)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Lists each frame of the PCs in `scratch`, as its place above its index. */
static bool find_frames(struct frames *frames, const struct buffer *lines, struct error *err)
{
    buffer_truncate(&frames->scratch, 0);
    for (char *at = lines->data, *end; at < lines->data + lines->size; at = end + 1) {
        uint64_t pc = strtoull(at, &end, 16);
        size_t first = first_at(frames, pc), i = first;

        if (strncmp(at, "0x", 2) != 0 || *end != '\n')
            return error_set(err, ERROR_INVALID, "/rawcover gives a line that is no whole PC");
        for (; i < frames->count && frames->list[i].pc == pc; i++)
            buffer_append(&frames->scratch, &(uint64_t){(uint64_t)frames->list[i].place << 32 | i},
                          sizeof(uint64_t));
        if (frames->scratch.size / sizeof(uint64_t) > MOST_FRAMES)
            return error_set(err, ERROR_TOO_LARGE, "a program has more frames than any kernel");
        frames->pcs++;
        frames->unknown_pcs += i == first;
    }
    return buffer_check(&frames->scratch, err);
}

static void put(struct raw_coverage *coverage, const char *key, enum json_token token,
                const char *text)
{
    if (key)
        raw_coverage_key(coverage, key, strlen(key));
    raw_coverage_value(coverage, token, text, strlen(text));
}

static void put_block(struct raw_coverage *coverage, const struct frame *frame)
{
    put(coverage, NULL, TOKEN_OBJECT, "");
    for (size_t i = 0; i < COUNT_OF(block_keys); i++) {
        char number[16];

        snprintf(number, sizeof number, "%d", frame->bounds[i]);
        put(coverage, block_keys[i], TOKEN_NUMBER, number);
    }
    raw_coverage_close(coverage);
}

/* Puts a file with one function, whose frames come first in `found`. Returns how many it has. */
static size_t put_place(struct raw_coverage *coverage, const struct frames *frames,
                        const uint64_t *found, size_t count)
{
    const char *path = strings_get(&frames->places, (uint32_t)(*found >> 32), NULL);
    size_t i = 0;

    put(coverage, NULL, TOKEN_OBJECT, "");
    put(coverage, "file_path", TOKEN_STRING, path);
    put(coverage, "functions", TOKEN_LIST, "");
    put(coverage, NULL, TOKEN_OBJECT, "");
    put(coverage, "func_name", TOKEN_STRING, function_of(path));
    put(coverage, "blocks", TOKEN_LIST, "");
    for (; i < count && found[i] >> 32 == *found >> 32; i++) {
        /* With raw_cover in its configuration, a manager may repeat a PC. */
        if (i == 0 || found[i] != found[i - 1])
            put_block(coverage, &frames->list[(uint32_t)found[i]]);
    }
    for (int open = 4; open > 0; open--)
        raw_coverage_close(coverage);
    return i;
}

static int by_value(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;

    return (*a > *b) - (*a < *b);
}

bool frames_cover(struct frames *frames, const struct buffer *lines, struct raw_coverage *coverage,
                  struct error *err)
{
    if (lines->size > 0 && !find_frames(frames, lines, err))
        return false;

    uint64_t *found = (void *)frames->scratch.data;
    size_t count = lines->size > 0 ? frames->scratch.size / sizeof *found : 0;

    if (count > 0)
        qsort(found, count, sizeof *found, by_value);
    raw_coverage_start(coverage, "coverage", strlen("coverage"));
    put(coverage, NULL, TOKEN_LIST, "");
    for (size_t at = 0; at < count;)
        at += put_place(coverage, frames, found + at, count - at);
    raw_coverage_close(coverage);
    return true;
}

void frames_release(struct frames *frames)
{
    free(frames->list);
    strings_release(&frames->places);
    buffer_release(&frames->scratch);
}
