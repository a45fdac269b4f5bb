noinst_LIBRARIES += libsteer.a
libsteer_a_SOURCES = \
	src/steer/focus.c \
	src/steer/internal.h \
	src/steer/keep.c \
	src/steer/ladder.c \
	src/steer/manager_config.c \
	src/steer/match.c \
	src/steer/names.c \
	src/steer/narrow.c \
	src/steer/pool.c \
	src/steer/predict.c \
	src/steer/save.c \
	src/steer/selection.c \
	src/steer/spread.c
