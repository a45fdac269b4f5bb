bin_PROGRAMS += syzencoderd
syzencoderd_SOURCES = \
	src/daemon/daemon.c \
	src/daemon/daemon.h \
	src/daemon/keys.c \
	src/daemon/keys.h \
	src/daemon/main.c \
	src/daemon/settings.c \
	src/daemon/settings.h \
	src/daemon/supervisor.c \
	src/daemon/supervisor.h
syzencoderd_LDADD = $(SERVICE) $(SYSTEMD_LIBS)
