bin_PROGRAMS += syzencoderd
syzencoderd_SOURCES = \
	src/daemon/daemon.c \
	src/daemon/daemon.h \
	src/daemon/main.c \
	src/daemon/process.c \
	src/daemon/settings.c \
	src/daemon/settings.h \
	src/daemon/supervisor.c \
	src/daemon/supervisor.h
syzencoderd_LDADD = $(LAYERS) $(SYSTEMD_LIBS)

# The same daemon, with allocations that tests/blackbox/test_allocation.py can make fail.
check_PROGRAMS += tests/unit/failing_daemon
tests_unit_failing_daemon_SOURCES = $(syzencoderd_SOURCES) tests/unit/failing_allocator.c
tests_unit_failing_daemon_LDADD = $(syzencoderd_LDADD)
tests_unit_failing_daemon_LDFLAGS = $(WRAP_ALLOCATIONS)
