noinst_LIBRARIES += libinput.a
libinput_a_SOURCES = \
	src/input/input.c \
	src/input/warnings.c \
	src/input/warnings.h \
	src/input/windows.c \
	src/input/windows.h

UNIT_TESTS += tests/unit/input
tests_unit_input_SOURCES = tests/unit/input.c
tests_unit_input_LDADD = libinput.a libtokenizer.a libsyz.a $(TESTING)
tests_unit_input_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=calloc,--wrap=realloc
