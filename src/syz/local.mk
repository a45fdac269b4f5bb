
noinst_LIBRARIES += libsyz.a
libsyz_a_SOURCES = src/syz/program.c

UNIT_TESTS += tests/unit/syz
tests_unit_syz_SOURCES = tests/unit/syz.c
tests_unit_syz_LDADD = libsyz.a $(TESTING)
