noinst_LIBRARIES += libapi.a
libapi_a_SOURCES = \
	src/api/api.c \
	src/api/attribute.c \
	src/api/classifiers.c \
	src/api/classify.c \
	src/api/detokenize.c \
	src/api/embed.c \
	src/api/endpoint.c \
	src/api/endpoint.h \
	src/api/exchange.c \
	src/api/exchange.h \
	src/api/info.c \
	src/api/metrics.c \
	src/api/metrics.h \
	src/api/openai.c \
	src/api/operation.h \
	src/api/query.c \
	src/api/ranking.c \
	src/api/request.c \
	src/api/request.h \
	src/api/service.c \
	src/api/settings.c \
	src/api/status.h \
	src/api/tokenize.c \
	src/api/vectors.c \
	src/api/vectors.h

# Everything below a main().
SERVICE = libapi.a libengine.a libencoder.a libinput.a libmodel.a libhub.a libhttp.a $(KERNELS) \
	libtokenizer.a libsyz.a libbase.a
