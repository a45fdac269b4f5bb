noinst_LIBRARIES += libgrpc.a
libgrpc_a_SOURCES = \
	src/grpc/call.c \
	src/grpc/connection.c \
	src/grpc/internal.h \
	src/grpc/server.c \
	src/grpc/session.c

# The server that tests/blackbox/test_grpc_layer.py drives.
check_PROGRAMS += tests/unit/grpc_fixture
tests_unit_grpc_fixture_SOURCES = tests/unit/grpc_fixture.c
tests_unit_grpc_fixture_LDADD = libgrpc.a libbase.a
