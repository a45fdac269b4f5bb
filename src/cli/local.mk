bin_PROGRAMS += syzencoder
syzencoder_SOURCES = \
	src/cli/command.h \
	src/cli/interrupt.c \
	src/cli/interrupt.h \
	src/cli/main.c \
	src/cli/ping.c \
	src/cli/pull.c
syzencoder_LDADD = libhub.a libbase.a
