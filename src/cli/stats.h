/* How well programs suit a model: what `tokenize --stats` prints. */
#pragma once

#include "session.h"

session_work stats_print;
