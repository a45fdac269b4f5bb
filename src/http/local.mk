noinst_LIBRARIES += libhttp.a
libhttp_a_SOURCES = \
	src/http/body.c \
	src/http/callbacks.c \
	src/http/connection.c \
	src/http/guard.c \
	src/http/internal.h \
	src/http/reply.c \
	src/http/request.c \
	src/http/server.c \
	src/http/target.c

# The server that tests/blackbox/test_http_layer.py drives.
check_PROGRAMS += tests/unit/http_fixture
tests_unit_http_fixture_SOURCES = tests/unit/http_fixture.c
tests_unit_http_fixture_LDADD = libhttp.a libbase.a
tests_unit_http_fixture_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc
