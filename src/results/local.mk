noinst_LIBRARIES += libresults.a
libresults_a_SOURCES = \
	src/results/entry.c \
	src/results/journal.c \
	src/results/line.c \
	src/results/output_lock.c \
	src/results/recall.c \
	src/results/saved_set.c \
	src/results/store_private.h \
	src/results/store_read.c \
	src/results/store_write.c \
	src/results/update.c
