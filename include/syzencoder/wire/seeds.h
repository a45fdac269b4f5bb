/* The programs that are likeliest to have a label. */
#pragma once

#include "syzencoder/wire/session.h"

/*
 * Chooses the best `top` distinct ones, the best first. If the session's output ends in .db, it
 * writes them there as a corpus.db. Otherwise it appends their results to `lines`.
 */
bool seeds_choose(struct session *session, struct operands inputs, size_t label, size_t top,
                  struct buffer *lines, struct error *err);
