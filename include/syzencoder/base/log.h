/* One line per event on standard error. Safe from any thread. */
#pragma once

#include "syzencoder/base/error.h"

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

/* Indexed by level, and ends with NULL. */
extern const char *const log_level_names[];

/* Drops messages less severe than `level`, and returns the level before. It starts at info. */
enum log_level log_set_level(enum log_level level);

/* Control characters and invalid UTF-8 are escaped, so user text cannot forge a line. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...)   log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...)    log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...)   log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
