noinst_LIBRARIES += libreach.a
libreach_a_SOURCES = \
	src/reach/enabled_calls.c \
	src/reach/examples.c \
	src/reach/explain.c \
	src/reach/fit.c \
	src/reach/fitting.h \
	src/reach/gate.c \
	src/reach/labels.c \
	src/reach/learn.c \
	src/reach/metrics.c \
	src/reach/nearest_calls.c \
	src/reach/nearest_calls.h \
	src/reach/predictor.c \
	src/reach/prior.c \
	src/reach/scorer.c \
	src/reach/scorer_cache.c \
	src/reach/scores.c \
	src/reach/set.c \
	src/reach/submission.c \
	src/reach/tally.c \
	src/reach/target_request.h \
	src/reach/target_resolve.c \
	src/reach/target_set.c \
	src/reach/targets.c

UNIT_TESTS += tests/unit/scorer
tests_unit_scorer_SOURCES = tests/unit/scorer.c
tests_unit_scorer_LDADD = $(LAYERS) $(TESTING)

UNIT_TESTS += tests/unit/reach
tests_unit_reach_SOURCES = tests/unit/reach.c
tests_unit_reach_LDADD = $(LAYERS) $(TESTING)

UNIT_TESTS += tests/unit/reach_gate
tests_unit_reach_gate_SOURCES = tests/unit/reach_gate.c
tests_unit_reach_gate_LDADD = $(LAYERS) $(TESTING)

EXTRA_DIST += data/resources.txt
CLEANFILES += src/reach/resources.txt.inc
src/reach/enabled_calls.$(OBJEXT) src/reach/enabled_calls.c.tidy: src/reach/resources.txt.inc
src/reach/resources.txt.inc: data/resources.txt
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@.new && \
		mv $@.new $@
