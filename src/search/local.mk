noinst_LIBRARIES += libsearch.a
libsearch_a_SOURCES = \
	src/search/cluster.c \
	src/search/entry.c \
	src/search/matrix.c \
	src/search/nearest.c \
	src/search/recall.c \
	src/search/sketch.c \
	src/search/sketch.h
