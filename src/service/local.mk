noinst_LIBRARIES += libservice.a
libservice_a_SOURCES = \
	src/service/attribution.c \
	src/service/classification.c \
	src/service/classifier.c \
	src/service/classifiers.c \
	src/service/coverage.c \
	src/service/internal.h \
	src/service/occlusion.c \
	src/service/pooling.c \
	src/service/query.c \
	src/service/ranking.c \
	src/service/reach_attribution.c \
	src/service/relay.c \
	src/service/service.c \
	src/service/settings.c
