#include "syzencoder/formats/functions.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/syz/scanner.h"

#include <ctype.h>
#include <stdlib.h>

/* Linux allows a symbol 512 bytes, and has some 200,000 functions. */
enum { LONGEST_NAME = 1024, MOST_FUNCTIONS = 1 << 21, MOST_SUGGESTIONS = 5 };

/* What GCC and Clang append to the name of a function's copy or part, besides numbers. */
static bool is_clone_word(const char *word, size_t size)
{
    static const char *const words[] = {"isra",     "constprop",  "part",        "cold",  "llvm",
                                        "lto_priv", "localalias", "specialized", "__uniq"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strlen(words[i]) == size && memcmp(words[i], word, size) == 0)
            return true;
    }
    return false;
}

/* Other dots stay: the names of Go's functions, as in gVisor, are full of them. */
static size_t end_before_clones(const char *text, struct span name)
{
    bool is_number = true;

    for (size_t at = name.end, word_end = at; at > name.start + 1; at--) {
        if (text[at - 1] != '.') {
            is_number &= isdigit((unsigned char)text[at - 1]) != 0;
            continue;
        }
        if (is_clone_word(text + at, word_end - at))
            name.end = at - 1;
        else if (!is_number)
            break;
        word_end = at - 1;
        is_number = true;
    }
    return name.end;
}

struct function_name function_name_parse(const char *text, size_t size)
{
    const char *plus = memchr(text, '+', size);

    if (plus && text + size - plus > 3 && memcmp(plus, "+0x", 3) == 0)
        size = (size_t)(plus - text);

    const char *colon = memchr(text, ':', size);
    size_t start = colon ? (size_t)(colon - text) + 1 : 0;

    /* C++ and Rust have :: within names. */
    if (start == size || text[start] == ':')
        start = 0;

    struct function_name name = {trim_blanks(text, (struct span){0, start - (start > 0)}),
                                 trim_blanks(text, (struct span){start, size})};
    if (span_length(name.function) > 2 && memcmp(text + name.function.end - 2, "()", 2) == 0)
        name.function.end -= 2;
    if (memchr(text, '.', size))
        name.function.end = end_before_clones(text, name.function);
    return name;
}

bool path_is_from_kernel_root(const char *path, size_t size)
{
    static const char *const folders[] = {
        "Documentation/", "arch/", "block/",    "certs/",   "crypto/",   "drivers/", "fs/",
        "include/",       "init/", "io_uring/", "ipc/",     "kernel/",   "lib/",     "mm/",
        "net/",           "rust/", "samples/",  "scripts/", "security/", "sound/",   "tools/",
        "virt/"};

    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        if (strlen(folders[i]) <= size && memcmp(path, folders[i], strlen(folders[i])) == 0)
            return true;
    }
    return false;
}

static bool path_ends_in(const char *path, size_t size, const char *end, size_t end_size)
{
    return end_size <= size && memcmp(path + size - end_size, end, end_size) == 0 &&
           (end_size == size || path[size - end_size - 1] == '/');
}

bool function_file_matches(const char *file, size_t size, const char *wanted, size_t wanted_size)
{
    if (path_ends_in(file, size, wanted, wanted_size))
        return true;
    if (wanted_size > 2 && memcmp(wanted, "./", 2) == 0) {
        wanted += 2;
        wanted_size -= 2;
    }
    /* arch/x86/kernel/signal.c is not kernel/signal.c in a tree at arch/x86. */
    return path_ends_in(file, size, wanted, wanted_size) ||
           (!path_is_from_kernel_root(wanted, wanted_size) &&
            path_ends_in(wanted, wanted_size, file, size));
}

static bool check_new(const char *name, size_t size, size_t count, struct error *err)
{
    for (size_t i = 0; i < size; i++) {
        if (iscntrl((unsigned char)name[i]))
            return error_set(err, ERROR_INVALID, "a name has a control character");
    }
    if (size > LONGEST_NAME || !utf8_is_valid(name, size))
        return error_set(err, ERROR_INVALID, "a name is not UTF-8, or has over %d bytes",
                         LONGEST_NAME);
    return count < MOST_FUNCTIONS ||
           error_set(err, ERROR_TOO_LARGE, "there are over %d functions", MOST_FUNCTIONS);
}

bool function_table_add(struct function_table *table, const char *name, size_t size, uint32_t *id,
                        struct error *err)
{
    if ((*id = strings_find(&table->names, name, size)) != HASH_ABSENT)
        return true;

    struct function *list =
        memory_grow(table->list, &table->capacity, table->count + 1, sizeof *list, err);
    if (!list)
        return false;
    table->list = list;

    char *copy = check_new(name, size, table->count, err) ? memory_copy(name, size, err) : NULL;
    if (!copy || !strings_add(&table->names, name, size, id, err)) {
        free(copy);
        return false;
    }
    list[table->count++] = (struct function){copy, .places = HASH_ABSENT};
    return true;
}

bool function_table_add_place(struct function_table *table, uint32_t function, const char *file,
                              size_t size, uint32_t *id, struct error *err)
{
    struct buffer *name = &table->scratch;

    buffer_truncate(name, 0);
    buffer_append(name, file, size);
    buffer_append(name, ":", 1);
    buffer_puts(name, table->list[function].name);
    if (!buffer_check(name, err))
        return false;
    if ((*id = strings_find(&table->place_names, name->data, name->size)) != HASH_ABSENT)
        return true;

    struct function_place *places = memory_grow(table->places, &table->place_capacity,
                                                table->place_count + 1, sizeof *places, err);
    if (!places)
        return false;
    table->places = places;
    if (!check_new(file, size, table->place_count, err) ||
        !strings_add(&table->place_names, name->data, name->size, id, err))
        return false;
    places[table->place_count++] =
        (struct function_place){.function = function, .next = table->list[function].places};
    table->list[function].places = *id;
    return true;
}

bool function_table_note(struct function_table *table, const char *file, size_t file_size,
                         const char *function, size_t size, uint32_t from_line, uint32_t to_line,
                         struct error *err)
{
    struct span name = function_name_parse(function, size).function;
    uint32_t id, at;

    if (span_length(name) == 0)
        return true;
    if (!function_table_add(table, function + name.start, span_length(name), &id, err) ||
        (file_size > 0 && !function_table_add_place(table, id, file, file_size, &at, err)))
        return false;
    if (file_size > 0 && from_line > 0)
        lines_widen(&table->places[at].first_line, &table->places[at].last_line, from_line,
                    to_line > from_line ? to_line : from_line);
    return true;
}

const char *function_table_place_name(const struct function_table *table, uint32_t place)
{
    return strings_get(&table->place_names, place, NULL);
}

struct span function_table_place_file(const struct function_table *table, uint32_t place)
{
    size_t size;

    strings_get(&table->place_names, place, &size);
    return (struct span){0, size - strlen(table->list[table->places[place].function].name) - 1};
}

static bool may_be_inlined(const struct function_table *table, uint32_t place)
{
    return table->places[place].is_inlined_header ||
           (table->places[place].programs == 0 &&
            strstr(function_table_place_name(table, place), ".h:"));
}

/* A function that only headers list lies in the one that has it most often. */
bool function_table_place_is_own(const struct function_table *table, uint32_t place)
{
    uint32_t best = table->list[table->places[place].function].places;

    if (!may_be_inlined(table, place))
        return true;
    for (uint32_t at = best; at != HASH_ABSENT; at = table->places[at].next) {
        if (!may_be_inlined(table, at))
            return false;
        if (table->places[at].programs > table->places[best].programs)
            best = at;
    }
    return best == place;
}

bool function_table_has_namesakes(const struct function_table *table, uint32_t function)
{
    size_t own = 0;

    for (uint32_t at = table->list[function].places; at != HASH_ABSENT; at = table->places[at].next)
        own += function_table_place_is_own(table, at);
    return own > 1;
}

static int by_programs_then_name(const void *left, const void *right)
{
    const struct function_rank *a = left, *b = right;

    if (a->programs != b->programs)
        return a->programs > b->programs ? -1 : 1;
    return strcmp(a->name, b->name);
}

struct function_rank *function_table_rank(const struct function_table *table, size_t *count,
                                          struct error *err)
{
    struct function_rank *ranks = memory_new(table->count + table->place_count, sizeof *ranks, err);

    *count = 0;
    for (size_t id = 0; ranks && id < table->count; id++) {
        const struct function *function = &table->list[id];
        size_t first = *count;

        for (uint32_t at = function->places; at != HASH_ABSENT; at = table->places[at].next) {
            if (!table->places[at].is_inlined_header && table->places[at].programs > 0)
                ranks[(*count)++] = (struct function_rank){function_table_place_name(table, at),
                                                           table->places[at].programs};
        }
        if (*count - first < 2 && function->programs > 0) {
            ranks[first] = (struct function_rank){function->name, function->programs};
            *count = first + 1;
        }
    }
    if (ranks)
        qsort(ranks, *count, sizeof *ranks, by_programs_then_name);
    return ranks;
}

void function_table_release(struct function_table *table)
{
    for (size_t id = 0; id < table->count; id++)
        free(table->list[id].name);
    free(table->list);
    free(table->places);
    strings_release(&table->names);
    strings_release(&table->place_names);
    buffer_release(&table->scratch);
    *table = (struct function_table){0};
}

/* Levenshtein's, ignoring case. `known` is a name in the table. */
static size_t edit_distance(const char *wanted, const char *known)
{
    size_t row[LONGEST_NAME + 1], length = strlen(known);

    for (size_t k = 0; k <= length; k++)
        row[k] = k;
    for (; *wanted; wanted++) {
        size_t diagonal = row[0]++;

        for (size_t k = 0; k < length; k++) {
            bool differ = tolower((unsigned char)*wanted) != tolower((unsigned char)known[k]);
            size_t best = min_size(diagonal + differ, min_size(row[k], row[k + 1]) + 1);

            diagonal = row[k + 1];
            row[k + 1] = best;
        }
    }
    return row[length];
}

size_t name_nearness(const char *wanted, const char *known)
{
    size_t distance = edit_distance(wanted, known);
    bool nested = strcasestr(known, wanted) || strstr(wanted, known) == wanted;

    return nested || distance <= 1 + strlen(wanted) / 4 ? distance : SIZE_MAX;
}

void function_table_suggest(const struct function_table *table, const char *name,
                            struct buffer *out)
{
    struct suggestion {
        const char *name;
        size_t distance;
    } best[MOST_SUGGESTIONS + 1]; /* the nearest first; the last is scratch */
    size_t count = 0;

    for (size_t id = 0; id < table->count; id++) {
        const struct function *f = &table->list[id];
        size_t distance = f->programs > 0 ? name_nearness(name, f->name) : SIZE_MAX, at = count;

        if (distance == SIZE_MAX)
            continue;
        for (; at > 0 && best[at - 1].distance > distance; at--)
            best[at] = best[at - 1];
        best[at] = (struct suggestion){f->name, distance};
        count += count < MOST_SUGGESTIONS;
    }
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%s", i > 0 ? ", " : "", best[i].name);
}
