noinst_LIBRARIES += libonline.a
libonline_a_SOURCES = \
	src/online/examples.c \
	src/online/explain.c \
	src/online/follower.c \
	src/online/internal.h \
	src/online/learndb.c \
	src/online/learndb.h \
	src/online/learndb_history.c \
	src/online/learndb_schema.c \
	src/online/online.c \
	src/online/pacer.c \
	src/online/review.c \
	src/online/round.c \
	src/online/rounds.c \
	src/online/tests.c \
	src/online/turn.c \
	src/online/turn.h \
	src/online/vectors.c \
	src/online/vectors.h \
	src/online/versions.c \
	src/online/window.c \
	src/online/window.h
