/*
 * Kernel functions by name, and the files that they lie in.
 *
 * A compiler's clones, such as f.isra.0 and f.part.0.cold, are the function f. Static functions in
 * two files may share a name, and FILE:FUNCTION tells them apart.
 */
#pragma once

#include "syzencoder/base/hash.h"
#include "syzencoder/base/span.h"

enum { FUNCTION_LONGEST_SYMBOL = 512 }; /* the kernel's KSYM_NAME_LEN */

/* The parts of [FILE:]FUNCTION[.CLONE], without blanks around them, or () or +0x1a/0x90 after. */
struct function_name {
    struct span file, function;
};

struct function_name function_name_parse(const char *text, size_t size);

/* Whether a path starts with one of the folders at the top of Linux's tree. */
bool path_is_from_kernel_root(const char *path, size_t size);

/*
 * Whether a user who writes `wanted` may mean the `file` of some coverage: by the end of its path,
 * or with the path of the kernel's tree before it.
 */
bool function_file_matches(const char *file, size_t size, const char *wanted, size_t wanted_size);

/* Makes a range of lines, which is empty if it starts at 0, take in another. */
static inline void lines_widen(uint32_t *first, uint32_t *last, uint32_t from, uint32_t to)
{
    *first = *first == 0 || from < *first ? from : *first;
    *last = to > *last ? to : *last;
}

/* All the functions of one name. */
struct function {
    char *name;
    size_t programs; /* that reached it */
    uint32_t places; /* the first of them, or HASH_ABSENT */

    /* The reader's marks, which keep a name from counting twice. */
    size_t last_record, last_call, places_in_record;
};

/* A name in one file. */
struct function_place {
    uint32_t function;
    uint32_t next; /* of the same name, or HASH_ABSENT */
    size_t programs;
    uint32_t first_line, last_line; /* of the blocks that coverage lists; 0 if unknown */
    /*
     * A manager also lists a function under the headers whose code was inlined into it. So a header
     * that one record has beside another file of the name is no function of its own.
     */
    bool is_inlined_header;
    size_t last_record;
};

/* Functions and places get their ids in the order that they come. A zeroed struct is empty. */
struct function_table {
    struct function *list;
    size_t count, capacity;
    struct function_place *places;
    size_t place_count, place_capacity;
    size_t programs; /* all that were counted */
    struct strings names, place_names;
    struct buffer scratch;
    size_t marks;
};

/* Finds or adds a function, counting nothing. Its name has no file and no clone's suffix. */
bool function_table_add(struct function_table *table, const char *name, size_t size, uint32_t *id,
                        struct error *err);

/* The same for its place in a file. */
bool function_table_add_place(struct function_table *table, uint32_t function, const char *file,
                              size_t size, uint32_t *id, struct error *err);

/*
 * Both, for a function as a symbolizer names it, and takes in its lines unless `from_line` is 0.
 * An empty name adds nothing.
 */
bool function_table_note(struct function_table *table, const char *file, size_t file_size,
                         const char *function, size_t size, uint32_t from_line, uint32_t to_line,
                         struct error *err);

/* FILE:FUNCTION, which lasts until the next addition. */
const char *function_table_place_name(const struct function_table *table, uint32_t place);

/* The FILE in that name. It starts at 0. */
struct span function_table_place_file(const struct function_table *table, uint32_t place);

/* Whether the function is defined there, as far as coverage tells, and not only inlined from there.
 */
bool function_table_place_is_own(const struct function_table *table, uint32_t place);

/* Whether several files define a function of that name. */
bool function_table_has_namesakes(const struct function_table *table, uint32_t function);

struct function_rank {
    const char *name; /* FILE:FUNCTION if several functions have the name */
    size_t programs;
};

/* A new array of the functions that were reached, the most often reached first. */
struct function_rank *function_table_rank(const struct function_table *table, size_t *count,
                                          struct error *err);

/*
 * SIZE_MAX unless `known`, a name or a file in a table, is a slip away from `wanted`, or one holds
 * the other, as in __x64_sys_bind and bind. Less is nearer.
 */
size_t name_nearness(const char *wanted, const char *known);

/* Appends the reached functions whose names are near `name`, with commas between. */
void function_table_suggest(const struct function_table *table, const char *name,
                            struct buffer *out);

void function_table_release(struct function_table *table);
