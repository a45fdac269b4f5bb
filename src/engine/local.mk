noinst_LIBRARIES += libengine.a
libengine_a_SOURCES = \
	src/engine/background.c \
	src/engine/background.h \
	src/engine/batcher.c \
	src/engine/batcher.h \
	src/engine/engine.c \
	src/engine/job.c \
	src/engine/job_private.h \
	src/engine/queue.c \
	src/engine/queue.h

UNIT_TESTS += tests/unit/engine
tests_unit_engine_SOURCES = tests/unit/engine.c
tests_unit_engine_LDADD = $(LAYERS) $(TESTING)
