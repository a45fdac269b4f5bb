/* classify --top: the programs that are likeliest to have a label. */
#pragma once

#include "session.h"

/* Writes them best first: as a corpus.db if the output's name ends in .db, else as result lines. */
bool seeds_write(struct session *session, struct operands inputs, size_t label, size_t top,
                 struct error *err);
