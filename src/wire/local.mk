noinst_LIBRARIES += libwire.a
libwire_a_SOURCES = src/wire/request.c src/wire/result.c
