noinst_LIBRARIES += libapi.a
libapi_a_SOURCES = \
	src/api/api.c \
	src/api/assets.c \
	src/api/assets.h \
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

ASSETS = src/api/openapi.json.inc src/api/page.html.inc
EXTRA_DIST += data/openapi.json data/page.html tests/clients
CLEANFILES += $(ASSETS)

src/api/assets.$(OBJEXT) src/api/assets.c.tidy: $(ASSETS)
$(ASSETS): src/api/%.inc: data/%
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@.new && \
		mv $@.new $@

# Everything below a main().
SERVICE = libapi.a libservice.a libengine.a libencoder.a libinput.a libmodel.a libhub.a libhttp.a \
	$(KERNELS) libtokenizer.a libsyz.a libbase.a
