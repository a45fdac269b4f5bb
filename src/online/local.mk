noinst_LIBRARIES += libonline.a
libonline_a_SOURCES = \
	src/online/examples.c \
	src/online/follower.c \
	src/online/gate.c \
	src/online/gate.h \
	src/online/internal.h \
	src/online/online.c \
	src/online/pacer.c \
	src/online/round.c \
	src/online/round.h \
	src/online/rounds.c \
	src/online/store.c \
	src/online/store.h \
	src/online/store_history.c \
	src/online/store_schema.c \
	src/online/vectors.c \
	src/online/vectors.h \
	src/online/versions.c \
	src/online/window.c \
	src/online/window.h
