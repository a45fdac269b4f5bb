noinst_LIBRARIES += libsyz.a
libsyz_a_SOURCES = \
	src/syz/arguments.c \
	src/syz/diagnose.c \
	src/syz/encoding.c \
	src/syz/features.c \
	src/syz/form.c \
	src/syz/form_write.c \
	src/syz/line.c \
	src/syz/program.c \
	src/syz/traits.c

UNIT_TESTS += tests/unit/syz
tests_unit_syz_SOURCES = tests/unit/syz.c
tests_unit_syz_LDADD = $(LAYERS) $(TESTING)

UNIT_TESTS += tests/unit/arguments
tests_unit_arguments_SOURCES = tests/unit/arguments.c
tests_unit_arguments_LDADD = $(LAYERS) $(TESTING)
