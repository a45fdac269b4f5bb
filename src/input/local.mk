noinst_LIBRARIES += libinput.a
libinput_a_SOURCES = src/input/call_cache.c src/input/input.c src/input/reading.h src/input/warnings.c

UNIT_TESTS += tests/unit/input
tests_unit_input_SOURCES = tests/unit/input.c
tests_unit_input_LDADD = libinput.a libtokenizer.a libsyz.a $(TESTING)
tests_unit_input_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc
