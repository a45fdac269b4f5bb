noinst_LIBRARIES += libroutes.a
libroutes_a_SOURCES = \
	src/routes/assets.c \
	src/routes/attribute.c \
	src/routes/campaigns.c \
	src/routes/choose.c \
	src/routes/classifier_metrics.c \
	src/routes/classifiers.c \
	src/routes/classify.c \
	src/routes/coverage.c \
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

ASSETS = \
	data/openapi.json \
	data/page.html \
	data/page/chart.js \
	data/page/classifiers.js \
	data/page/campaigns.js \
	data/page/watch.js \
	data/page/common.js \
	data/page/explain.js \
	data/page/main.js \
	data/page/program.js \
	data/page/style.css

EXTRA_DIST += $(ASSETS) tests/clients
CLEANFILES += src/routes/assets.inc

# A struct asset for each file.
src/routes/assets.$(OBJEXT) src/routes/assets.c.tidy: src/routes/assets.inc
src/routes/assets.inc: $(ASSETS)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && for file in $^; do \
		echo "{\"$${file##*data/}\", $$(wc -c <$$file), (const unsigned char[]){" && \
		od -An -v -tu1 $$file | sed 's/[0-9][0-9]*/&,/g' && echo '}},' || exit; \
	done >$@.new && mv $@.new $@
