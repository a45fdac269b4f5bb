noinst_LIBRARIES += libremote.a
libremote_a_SOURCES = \
	src/remote/client.c \
	src/remote/progress.c \
	src/remote/progress.h \
	src/remote/remote.c
