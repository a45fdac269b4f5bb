noinst_LIBRARIES += libbase.a
libbase_a_SOURCES = \
	src/base/buffer.c \
	src/base/cache.c \
	src/base/cgroup.h \
	src/base/clock.c \
	src/base/cpu.c \
	src/base/digest.c \
	src/base/error.c \
	src/base/file.c \
	src/base/floats.c \
	src/base/hash.c \
	src/base/json.c \
	src/base/json_write.c \
	src/base/key.c \
	src/base/listener.c \
	src/base/log.c \
	src/base/memory.c \
	src/base/metric.c \
	src/base/network.c \
	src/base/option.h \
	src/base/options.c \
	src/base/options_file.c \
	src/base/options_help.c \
	src/base/outbox.c \
	src/base/random.c \
	src/base/terminal.c \
	src/base/utf8.c

UNIT_TESTS = tests/unit/base
tests_unit_base_SOURCES = tests/unit/base.c
tests_unit_base_LDADD = $(TESTING)

UNIT_TESTS += tests/unit/cpu
tests_unit_cpu_SOURCES = tests/unit/cpu.c
tests_unit_cpu_LDADD = $(TESTING)

UNIT_TESTS += tests/unit/options
tests_unit_options_SOURCES = tests/unit/options.c
tests_unit_options_LDADD = $(TESTING)
