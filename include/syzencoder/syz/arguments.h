/* The arguments of a program's calls as trees, with each resource tied to the call that made it. */
#pragma once

#include "syzencoder/syz/program.h"

/* A call whose arguments nest deeper than this does not parse. */
#define ARGUMENT_MAX_DEPTH 128

enum argument_kind {
    ARGUMENT_NUMBER,   /* 0x1f, 31, 037 */
    ARGUMENT_AUTO,     /* AUTO */
    ARGUMENT_NIL,      /* nil */
    ARGUMENT_RESOURCE, /* r3, r3/0x2+0x1 */
    ARGUMENT_OUTPUT,   /* <r3=>CHILD */
    ARGUMENT_POINTER,  /* &(0x7f0000000040) or &AUTO, perhaps with =CHILD or =ANY=CHILD */
    ARGUMENT_REGION,   /* &(0x7f0000ffc000/0x3000), perhaps with =CHILD */
    ARGUMENT_DATA,     /* 'text', "00ff", ""/16 */
    ARGUMENT_IMAGE,    /* "$BASE64", "<<IMAGE>>" */
    ARGUMENT_STRUCT,   /* {CHILD, ...} */
    ARGUMENT_ARRAY,    /* [CHILD, ...] */
    ARGUMENT_UNION,    /* @field, perhaps with =CHILD */
    ARGUMENT_OPAQUE,   /* all between the parentheses of a call that does not parse */
};

/* A node of a tree. Its descendants follow it in memory, so its first child is `argument + 1`. */
struct argument {
    enum argument_kind kind;
    uint32_t extent;  /* how many nodes the tree has, this one included */
    struct span text; /* in the program's text, with its children */
    struct span name; /* `r3`; a union's field; data with its quotes, but not its size */
    union {
        uint64_t number;
        uint64_t size;    /* of data in bytes, with the zeros that were cut */
        uint32_t ordinal; /* of an output among its call's, from 1 */
        struct {
            uint64_t address, size;
            bool squashed; /* =ANY= */
        } pointer;         /* or a region */
        struct {
            const struct call *maker;      /* an earlier call, or NULL if none made it */
            const struct argument *output; /* in the maker; NULL if it is the maker's result */
            uint64_t divisor, addend;      /* 0 if absent */
        } resource;
    };
};

struct call {
    struct span text;   /* these are in the program's text; this one is its line's body */
    struct span result; /* `r3`, or empty */
    struct span name;
    struct span properties; /* with their parentheses, or empty */
    /* A struct of the top-level arguments. Its text includes the call's parentheses. */
    const struct argument *arguments;
};

/* A zeroed struct is empty. */
struct arguments {
    const char *text;   /* the program's, which must outlast this */
    struct call *calls; /* in order; lines that are not calls are left out */
    size_t call_count;
    struct argument *nodes;
    size_t node_count;
    size_t node_capacity;
};

#define argument_for_each(child, parent)                                                           \
    for (const struct argument *(child) = (parent) + 1; (child) < (parent) + (parent)->extent;     \
         (child) += (child)->extent)

/* The first child, or NULL. */
static inline const struct argument *argument_child(const struct argument *argument)
{
    return argument->extent > 1 ? argument + 1 : NULL;
}

/* A node's text up to its first child. */
static inline struct span argument_head(const struct argument *argument)
{
    const struct argument *child = argument_child(argument);

    return (struct span){argument->text.start, child ? child->text.start : argument->text.end};
}

/*
 * Fills an empty `arguments`. Odd text is no error: a call that does not parse has one opaque
 * argument. Over a million nodes are ERROR_TOO_LARGE. Release `arguments` after a failure too.
 */
bool arguments_parse(struct arguments *arguments, const struct program *program, struct error *err);

void arguments_release(struct arguments *arguments);

/* Writes the first bytes of an ARGUMENT_DATA. Returns how many: its size, or `capacity` if less. */
size_t arguments_decode(const struct arguments *arguments, const struct argument *data,
                        uint8_t *out, size_t capacity);
