noinst_LIBRARIES += libbase.a
libbase_a_SOURCES = \
	src/base/buffer.c \
	src/base/clock.c \
	src/base/digest.c \
	src/base/error.c \
	src/base/file.c \
	src/base/log.c \
	src/base/memory.c \
	src/base/utf8.c

UNIT_TESTS = tests/unit/base
tests_unit_base_SOURCES = tests/unit/base.c
tests_unit_base_LDADD = $(TESTING)
