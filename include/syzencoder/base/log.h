/* One line per event on standard error. Safe from any thread. */
#pragma once

#include "syzencoder/base/error.h"

#include <stddef.h>

enum log_level { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG };

/* Indexed by level, and ends with NULL. */
extern const char *const log_level_names[];

/* Drops messages less severe than `level`, and returns the level before. It starts at info. */
enum log_level log_set_level(enum log_level level);

/*
 * From log_detach() to log_finish(), nobody waits for whoever reads standard error: the lines that
 * it does not take in time are dropped. No other thread may log during either call.
 */
bool log_detach(struct error *err);
void log_finish(void);

/* How many lines were dropped, or could not be written. */
size_t log_dropped_lines(void);

/* Writes `text` as it is, in order with the lines. */
void log_put(const char *text);

/* Takes the user name and password out of each URL in `text`. */
void log_hide_passwords(char *text);

/* Hides passwords, and escapes control characters and invalid UTF-8, which could forge a line. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...)   log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...)    log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...)   log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
