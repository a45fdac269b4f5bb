noinst_LIBRARIES += libsearch.a
libsearch_a_SOURCES = \
	src/search/journal.c \
	src/search/nearest.c \
	src/search/store_read.c \
	src/search/store_write.c
