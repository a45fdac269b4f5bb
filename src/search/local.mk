noinst_LIBRARIES += libsearch.a
libsearch_a_SOURCES = \
	src/search/cluster.c \
	src/search/embedding.c \
	src/search/entry.c \
	src/search/journal.c \
	src/search/matrix.c \
	src/search/nearest.c \
	src/search/origin.c \
	src/search/recall.c \
	src/search/saved_set.c \
	src/search/sketch.c \
	src/search/sketch.h \
	src/search/store_private.h \
	src/search/store_read.c \
	src/search/store_write.c \
	src/search/update.c
