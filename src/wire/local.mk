noinst_LIBRARIES += libwire.a
libwire_a_SOURCES = \
	src/wire/pipeline.c \
	src/wire/queries.c \
	src/wire/request.c \
	src/wire/result.c \
	src/wire/seeds.c \
	src/wire/session.c \
	src/wire/vectors.c
