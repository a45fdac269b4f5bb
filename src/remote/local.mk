noinst_LIBRARIES += libremote.a
libremote_a_SOURCES = \
	src/remote/client.c \
	src/remote/remote.c
