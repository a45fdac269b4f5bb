# The hub client, apart from the rest so that only what downloads needs libcurl.

noinst_LIBRARIES += libhub.a
libhub_a_SOURCES = \
	src/model/hub.c \
	src/model/hub_blob.c \
	src/model/hub_blob.h \
	src/model/hub_cache.c \
	src/model/hub_cache.h \
	src/model/hub_client.c \
	src/model/hub_client.h \
	src/model/hub_file.h \
	src/model/hub_headers.c \
	src/model/hub_headers.h \
	src/model/hub_progress.c \
	src/model/hub_progress.h \
	src/model/hub_stop.h
