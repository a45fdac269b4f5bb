/* Reading the objects of tokenizer.json. */
#pragma once

#include "syzencoder/base/error.h"

#include <jansson.h>

/* json_unpack(), with an error of ours. */
bool fields_unpack(json_t *json, struct error *err, const char *format, ...);

/* Whether `json` is absent, null, false, zero or an empty string. */
bool fields_is_unset(const json_t *json);

/* Whether `json` is an object whose "type" is `type`. */
bool fields_has_type(const json_t *json, const char *type);

/* Fails, naming the "type" of `json` as not supported. */
bool fields_refuse_type(const json_t *json, struct error *err);

typedef bool fields_visitor(void *context, json_t *json, struct error *err);

/*
 * Visits `json` unless it is unset. For a Sequence, visits what it lists under `key`, nested too.
 */
bool fields_flatten(json_t *json, const char *key, fields_visitor *visit, void *context,
                    struct error *err);
