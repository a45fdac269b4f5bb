noinst_LIBRARIES += libhub.a
libhub_a_SOURCES = \
	src/hub/hub.c \
	src/hub/blob.c \
	src/hub/cache.c \
	src/hub/cache.h \
	src/hub/download.c \
	src/hub/download.h \
	src/hub/environment.c \
	src/hub/headers.c \
	src/hub/progress.c \
	src/hub/request.c
