noinst_LIBRARIES += libresults.a
libresults_a_SOURCES = \
	src/results/embedding.c \
	src/results/journal.c \
	src/results/origin.c \
	src/results/saved_set.c \
	src/results/store_private.h \
	src/results/store_read.c \
	src/results/store_write.c \
	src/results/update.c
