noinst_LIBRARIES += libsearch.a
libsearch_a_SOURCES = \
	src/search/cluster.c \
	src/search/cover.c \
	src/search/matrix.c \
	src/search/nearest.c \
	src/search/sketch.c \
	src/search/sketch.h
