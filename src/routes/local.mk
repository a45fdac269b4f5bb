noinst_LIBRARIES += libroutes.a
libroutes_a_SOURCES = \
	src/routes/assets.c \
	src/routes/attribute.c \
	src/routes/classifier_metrics.c \
	src/routes/classifier_status.c \
	src/routes/classifiers.c \
	src/routes/classify.c \
	src/routes/detokenize.c \
	src/routes/embed.c \
	src/routes/examples.c \
	src/routes/exchange.c \
	src/routes/health.c \
	src/routes/info.c \
	src/routes/metrics.c \
	src/routes/openai.c \
	src/routes/predictions.c \
	src/routes/route.h \
	src/routes/router.c \
	src/routes/tei.c \
	src/routes/tei.h \
	src/routes/tei_embed.c \
	src/routes/tei_info.c \
	src/routes/tei_predict.c \
	src/routes/tei_root.c \
	src/routes/tei_tokenize.c \
	src/routes/tokenize.c

PAGE_FILES = \
	data/page/chart.js \
	data/page/classifiers.js \
	data/page/common.js \
	data/page/explain.js \
	data/page/main.js \
	data/page/program.js \
	data/page/style.css

ASSETS = src/routes/openapi.json.inc src/routes/page.html.inc $(PAGE_FILES:data/%=src/routes/%.inc)
EXTRA_DIST += data/openapi.json data/page.html $(PAGE_FILES) tests/clients
CLEANFILES += $(ASSETS)

src/routes/assets.$(OBJEXT) src/routes/assets.c.tidy: $(ASSETS)
$(ASSETS): src/routes/%.inc: data/%
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@.new && \
		mv $@.new $@
