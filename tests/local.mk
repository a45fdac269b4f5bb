# Each folder's local.mk adds its suite to UNIT_TESTS.

check_LIBRARIES = libtesting.a
libtesting_a_SOURCES = tests/unit/testing.c tests/unit/testing.h
TESTING = libtesting.a libbase.a $(CHECK_LIBS)

check_PROGRAMS += $(UNIT_TESTS)
TESTS = $(UNIT_TESTS)

EXTRA_DIST += tests/blackbox tests/data tests/fuzz tests/reference
