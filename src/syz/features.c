/*
 * A feature is the hash of a few facts, the first of which is its kind. Most come twice: with the
 * call's whole name, and with its base name, before the `$`. The kernel sees only the base name, so
 * the second kind carries over to variants that training never saw.
 */
#include "syzencoder/syz/features.h"

#include "syzencoder/base/macros.h"
#include "syzencoder/base/memory.h"
#include "syzencoder/syz/arguments.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_DEPTH = 3,    /* of structs, arrays and unions */
    MOST_ELEMENTS = 4, /* of an array */
    MOST_PER_ARGUMENT = 64,
    MOST_BYTES = 48, /* of a string */
    FIRST_BYTES = 4,
    MOST_FLAGS = 6,      /* a number with more bits set is no set of flags */
    MAKER_ARGUMENTS = 4, /* the first ones, which say what it makes */
    RECENT_USERS = 4,
    MOST_FILES = 64,
    MOST_PLACED = 256, /* features of a call that version 1 has */
    USUAL_PER_CALL = 48,
    SEEN_SLOTS = 2 * FEATURES_MOST_PER_CALL,
};

struct summary;

/* The last calls that used a resource or a file. */
struct users {
    const struct summary *recent[RECENT_USERS];
    size_t count;
};

/* What later calls need to know of a call. */
struct summary {
    uint64_t name, base, family;
    uint64_t signature;               /* its base name and its first plain arguments */
    uint64_t values[MAKER_ARGUMENTS]; /* of its numbers and strings, or 0 */
    uint64_t flags[MAKER_ARGUMENTS];
    const struct summary *maker;  /* of its first resource, or NULL */
    const struct summary *origin; /* itself, unless it only passes that resource on */
    struct users users;           /* of what it made */
};

struct extractor {
    const struct arguments *arguments;
    struct features *out;
    struct summary *summaries; /* [call_count] */
    struct {
        uint64_t name;
        struct users users;
    } files[MOST_FILES];
    size_t file_count;

    const struct summary *call; /* the one under way */
    size_t first;               /* the index of its first feature */
    size_t room;                /* for more features of the argument under way */
    struct span source;
    uint64_t place;
    uint16_t seen[SEEN_SLOTS]; /* a hash set of the call's features: their number from 1, or 0 */
};

/* SplitMix64's finalizer. */
static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = hash * 0x9e3779b97f4a7c15 + value + 1;
    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
    return hash ^ hash >> 31;
}

static uint64_t fnv1a(const void *bytes, size_t size)
{
    uint64_t hash = 0xcbf29ce484222325;

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
    return hash;
}

/* The slot that has the feature, or else the empty one where it belongs. */
static uint16_t *seen_slot(struct extractor *e, uint64_t hash)
{
    size_t slot = hash % SEEN_SLOTS;

    while (e->seen[slot] && e->out->hashes[e->first + e->seen[slot] - 1] != hash)
        slot = (slot + 1) % SEEN_SLOTS;
    return &e->seen[slot];
}

static uint64_t feature(enum fact fact, uint64_t subject, uint64_t detail)
{
    return mix(mix(fact, subject), detail);
}

static inline void add(struct extractor *e, enum fact fact, uint64_t subject, uint64_t detail)
{
    struct features *out = e->out;
    uint64_t hash = feature(fact, subject, detail);

    if (e->room == 0)
        return;
    e->room--;

    uint16_t *slot = seen_slot(e, hash);
    if (*slot)
        return;
    out->hashes[out->count] = hash;
    out->fields[out->count] = (uint32_t)(subject + e->place) << FACT_BITS | fact;
    out->sources[out->count++] = e->source;
    *slot = (uint16_t)(out->count - e->first);
}

static inline void add_both(struct extractor *e, enum fact fact, uint64_t place, uint64_t value)
{
    uint64_t detail = mix(place, value);

    add(e, fact, e->call->name, detail);
    add(e, fact, e->call->base, detail);
}

struct string {
    uint8_t bytes[MOST_BYTES];
    size_t size; /* without final NULs; 0 for a blob */
};

/* Told by content, so that it does not matter which quotes were used. */
static struct string read_string(const struct arguments *arguments, const struct argument *data)
{
    struct string string;

    /* Most blobs show what they are in their first few bytes. */
    for (size_t most = FIRST_BYTES;; most = MOST_BYTES) {
        string.size = arguments_decode(arguments, data, string.bytes, most);
        while (string.size > 0 && string.bytes[string.size - 1] == 0)
            string.size--;
        for (size_t i = 0; i < string.size; i++) {
            if (string.bytes[i] < ' ' || string.bytes[i] > '~')
                return (struct string){.size = 0};
        }
        if (most == MOST_BYTES || data->size <= most)
            return string;
    }
}

static uint64_t magnitude(uint64_t number)
{
    return number > 0 ? 64 - (uint64_t)__builtin_clzll(number) : 0;
}

static uint64_t as_flags(uint64_t number)
{
    return __builtin_popcountll(number) <= MOST_FLAGS ? number : 0;
}

static void add_number(struct extractor *e, uint64_t place, uint64_t number, size_t depth)
{
    add_both(e, FACT_VALUE, place, number);
    add(e, FACT_MAGNITUDE, e->call->name, mix(place, magnitude(number)));
    for (uint64_t rest = depth <= 1 ? as_flags(number) : 0; rest; rest &= rest - 1)
        add(e, FACT_FLAG, e->call->base, mix(place, rest & -rest));
}

/* Adds the calls that came before, and then counts this one among them. */
static void add_users(struct extractor *e, enum fact fact, struct users *users)
{
    bool counted = false;

    for (size_t i = 0; i < min_size(users->count, RECENT_USERS); i++) {
        if (users->recent[i] == e->call)
            counted = true;
        else
            add_both(e, fact, 0, users->recent[i]->name);
    }
    if (!counted)
        users->recent[users->count++ % RECENT_USERS] = e->call;
}

static void add_file_users(struct extractor *e, uint64_t name)
{
    size_t at = 0;

    while (at < e->file_count && e->files[at].name != name)
        at++;
    if (at == MOST_FILES)
        return;
    e->files[at].name = name;
    e->file_count = max_size(e->file_count, at + 1);
    add_users(e, FACT_FILE_USER, &e->files[at].users);
}

static void add_data(struct extractor *e, uint64_t place, const struct argument *data)
{
    struct string string = read_string(e->arguments, data);
    uint64_t whole = fnv1a(string.bytes, string.size);

    if (string.size == 0) {
        add(e, FACT_MAGNITUDE, e->call->name, mix(~place, magnitude(data->size)));
        return;
    }
    add_both(e, FACT_STRING, place, whole);
    add(e, FACT_STRING, 0, whole);
    if (string.bytes[0] != '.' && string.bytes[0] != '/')
        return;
    for (size_t end = 1; end < string.size; end++) {
        if (string.bytes[end] == '/')
            add(e, FACT_FOLDER, 0, fnv1a(string.bytes, end));
    }
    add_file_users(e, whole);
}

static struct summary *maker_of(const struct extractor *e, const struct argument *resource)
{
    const struct call *maker = resource->resource.maker;

    return maker ? &e->summaries[maker - e->arguments->calls] : NULL;
}

static void add_maker(struct extractor *e, uint64_t place, const struct summary *maker)
{
    add_both(e, FACT_MAKER, place, maker->base);
    add_both(e, FACT_MAKER, place, maker->family);
    add_both(e, FACT_MAKER, place, maker->signature);
    for (size_t i = 0; i < MAKER_ARGUMENTS; i++) {
        uint64_t there = mix(mix(place, maker->base), i);

        if (maker->values[i])
            add_both(e, FACT_MAKER_VALUE, there, maker->values[i]);
        /* The access mode of open(), or the type of a socket. */
        if (maker->flags[i] & 3)
            add(e, FACT_MAKER_FLAG, e->call->base, mix(there, maker->flags[i] & 3));
    }
}

static void add_resource(struct extractor *e, uint64_t place, const struct argument *resource,
                         size_t depth)
{
    struct summary *maker = maker_of(e, resource);

    if (!maker)
        return;

    const struct argument *output = resource->resource.output;
    add_both(e, FACT_KIND, place, ARGUMENT_RESOURCE);
    add_both(e, FACT_MAKER, place, output ? mix(maker->name, output->ordinal) : maker->name);
    if (maker->origin != maker)
        add_both(e, FACT_MAKER, place, maker->origin->name);
    if (maker->maker)
        add(e, FACT_MAKERS_MAKER, e->call->base, mix(mix(place, maker->base), maker->maker->name));
    if (depth > 0)
        return;
    add_maker(e, place, maker->origin);
    /* The second argument of ioctl() or setsockopt() picks the handler, with the descriptor. */
    if (e->call->values[1])
        add(e, FACT_REQUEST, e->call->base, mix(e->call->values[1], maker->origin->name));
    add_users(e, FACT_USER, &maker->users);
}

static uint64_t tag_of(const struct extractor *e, const struct argument *choice)
{
    return fnv1a(e->arguments->text + choice->name.start, span_length(choice->name));
}

/* NOLINTBEGIN(misc-no-recursion): ARGUMENT_MAX_DEPTH bounds it */
static void add_argument(struct extractor *e, uint64_t place, const struct argument *argument,
                         size_t depth);

/* An array's elements share one place. */
static void add_members(struct extractor *e, uint64_t place, const struct argument *group,
                        size_t depth)
{
    bool is_array = group->kind == ARGUMENT_ARRAY;
    size_t index = 0;

    argument_for_each (member, group) {
        if (e->room == 0 || (is_array && index == MOST_ELEMENTS))
            break;
        index++;
        add_argument(e, mix(place, is_array ? 0 : index), member, depth + 1);
    }
}

/* `place` is the hash of the way from the call down to the argument. */
static void add_argument(struct extractor *e, uint64_t place, const struct argument *argument,
                         size_t depth)
{
    const struct argument *child = argument_child(argument);
    uint64_t tag;

    e->source = argument_head(argument);
    e->place = place;
    switch (argument->kind) {
    case ARGUMENT_NUMBER:
        add_number(e, place, argument->number, depth);
        break;
    case ARGUMENT_RESOURCE:
        add_resource(e, place, argument, depth);
        break;
    case ARGUMENT_DATA:
        add_data(e, place, argument);
        break;
    case ARGUMENT_POINTER:
    case ARGUMENT_REGION:
        add_both(e, FACT_KIND, place, argument->kind);
        if (child)
            add_argument(e, mix(place, argument->pointer.squashed), child, depth);
        break;
    case ARGUMENT_UNION:
        tag = tag_of(e, argument);
        add_both(e, FACT_TAG, 0, tag);
        if (child && depth < MOST_DEPTH)
            add_argument(e, mix(place, tag), child, depth + 1);
        break;
    case ARGUMENT_STRUCT:
    case ARGUMENT_ARRAY:
        if (depth < MOST_DEPTH)
            add_members(e, place, argument, depth);
        break;
    default:
        add(e, FACT_KIND, e->call->name, mix(place, argument->kind));
    }
}
/* NOLINTEND(misc-no-recursion) */

/*
 * The tags or the strings that add_argument() did not reach, such as a netlink message's. They have
 * facts of their own, so a classifier of version 1 gives them no weight.
 */
static void add_deep(struct extractor *e, const struct argument *list, enum argument_kind kind)
{
    for (const struct argument *node = list; node < list + list->extent; node++) {
        if (node->kind != kind)
            continue;
        e->room = FEATURES_MOST_PER_CALL - (e->out->count - e->first);
        e->source = argument_head(node);
        if (kind == ARGUMENT_UNION) {
            uint64_t tag = tag_of(e, node);

            if (!*seen_slot(e, feature(FACT_TAG, e->call->base, mix(0, tag))))
                add(e, FACT_DEEP_TAG, e->call->base, tag);
            continue;
        }

        struct string string = read_string(e->arguments, node);
        uint64_t whole = fnv1a(string.bytes, string.size);
        if (string.size > 0 && !*seen_slot(e, feature(FACT_STRING, 0, whole)))
            add(e, FACT_DEEP_STRING, e->call->base, whole);
    }
}

static bool passes_resource_on(const char *base, size_t size)
{
    static const char *const names[] = {"dup", "dup2", "dup3", "fcntl", "accept", "accept4"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strlen(names[i]) == size && memcmp(names[i], base, size) == 0)
            return true;
    }
    return false;
}

/* Sets the hashes of `ioctl$KVM_RUN`, `ioctl$KVM` and `ioctl`. Returns the length of the last. */
static size_t summarize_name(struct summary *summary, const char *name, size_t size)
{
    const char *dollar = memchr(name, '$', size);
    size_t base = dollar ? (size_t)(dollar - name) : size;
    const char *underscore = memchr(name + base, '_', size - base);

    summary->name = fnv1a(name, size);
    summary->family =
        mix(FACT_FAMILY, fnv1a(name, underscore ? (size_t)(underscore - name) : size));
    summary->base = mix(FACT_NAME, fnv1a(name, base));
    return base;
}

static void summarize(struct extractor *e, struct summary *summary, const struct call *call)
{
    const char *name = e->arguments->text + call->name.start;
    size_t base_size = summarize_name(summary, name, span_length(call->name)), index = 0;

    summary->signature = summary->base;
    argument_for_each (argument, call->arguments) {
        const struct argument *plain = argument;

        if (argument->kind == ARGUMENT_POINTER && argument_child(argument))
            plain = argument_child(argument);
        if (plain->kind == ARGUMENT_NUMBER) {
            summary->values[index] = mix(FACT_VALUE, plain->number);
            summary->flags[index] = as_flags(plain->number);
        } else if (plain->kind == ARGUMENT_DATA) {
            struct string string = read_string(e->arguments, plain);

            summary->values[index] = fnv1a(string.bytes, string.size);
        } else if (plain->kind == ARGUMENT_RESOURCE && !summary->maker) {
            summary->maker = maker_of(e, plain);
        }
        if (++index == MAKER_ARGUMENTS)
            break;
        summary->signature = mix(summary->signature, summary->values[index - 1]);
    }
    summary->origin =
        summary->maker && passes_resource_on(name, base_size) ? summary->maker->origin : summary;
}

static void add_call(struct extractor *e, size_t index)
{
    const struct call *call = &e->arguments->calls[index];
    size_t position = 0;

    summarize(e, &e->summaries[index], call);
    memset(e->seen, 0, sizeof e->seen);
    e->call = &e->summaries[index];
    e->first = e->out->count;
    e->room = MOST_PER_ARGUMENT;
    e->source = call->name;
    e->place = 0;
    add_both(e, FACT_NAME, 0, 0);
    add(e, FACT_FAMILY, e->call->family, 0);
    argument_for_each (argument, call->arguments) {
        e->room = min_size(MOST_PER_ARGUMENT, MOST_PLACED - (e->out->count - e->first));
        add_argument(e, ++position, argument, 0);
    }
    e->place = 0;
    add_deep(e, call->arguments, ARGUMENT_UNION);
    add_deep(e, call->arguments, ARGUMENT_DATA);
    e->out->calls[e->out->call_count++] = (struct span){e->first, e->out->count};
}

static bool make_room(struct features *features, size_t more, struct error *err)
{
    size_t needed = features->count + more, capacity = features->capacity;
    uint64_t *hashes = memory_grow(features->hashes, &capacity, needed, sizeof *hashes, err);

    if (!hashes)
        return false;
    features->hashes = hashes;
    capacity = features->capacity;

    uint32_t *fields = memory_grow(features->fields, &capacity, needed, sizeof *fields, err);
    if (!fields)
        return false;
    features->fields = fields;

    struct span *sources =
        memory_grow(features->sources, &features->capacity, needed, sizeof *sources, err);
    if (sources)
        features->sources = sources;
    return sources != NULL;
}

bool features_extract(struct features *features, const struct arguments *arguments,
                      struct error *err)
{
    struct extractor e = {
        .arguments = arguments,
        .out = features,
        .summaries = memory_new(arguments->call_count, sizeof *e.summaries, err),
    };

    features->calls = memory_new(arguments->call_count, sizeof *features->calls, err);

    bool ok =
        e.summaries && features->calls &&
        make_room(features, FEATURES_MOST_PER_CALL + USUAL_PER_CALL * arguments->call_count, err);
    for (size_t i = 0; ok && i < arguments->call_count; i++) {
        ok = make_room(features, FEATURES_MOST_PER_CALL, err);
        if (ok)
            add_call(&e, i);
    }
    free(e.summaries);
    return ok;
}

void features_release(struct features *features)
{
    free(features->hashes);
    free(features->fields);
    free(features->sources);
    free(features->calls);
    *features = (struct features){0};
}
