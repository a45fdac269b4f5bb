/* The variables and the token file of `huggingface_hub`, read as it reads them. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

/* Writes the folder of the cache into `out`, which has room for `size` bytes. */
bool hub_find_cache(char *out, size_t size, struct error *err);

/* The name of the variable that forbids downloads, or NULL. */
const char *hub_offline_variable(void);

struct hub_token {
    char *text;         /* NULL if there is none; for the caller to free */
    const char *source; /* for messages */
};

bool hub_find_token(struct hub_token *token, struct error *err);
