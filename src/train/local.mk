noinst_LIBRARIES += libtrain.a
libtrain_a_SOURCES = \
	src/train/checkpoint.c \
	src/train/classification.c \
	src/train/coverage.c \
	src/train/coverage_set.c \
	src/train/dataset.c \
	src/train/frozen.c \
	src/train/labels.c \
	src/train/masked_lm.c \
	src/train/metrics.c \
	src/train/optimizer.c \
	src/train/parameters.c \
	src/train/parameters.h \
	src/train/reach_fit.c \
	src/train/reach_learn.c \
	src/train/reach_metrics.c \
	src/train/reach_prior.c \
	src/train/reach_private.h \
	src/train/reach_set.c \
	src/train/trainer.c \
	src/train/trainer_private.h \
	src/train/waypoints.c

UNIT_TESTS += tests/unit/train
tests_unit_train_SOURCES = tests/unit/train.c
tests_unit_train_LDADD = libtrain.a libencoder.a libmodel.a libinput.a libtokenizer.a libsyz.a \
	$(KERNELS) $(TESTING)

UNIT_TESTS += tests/unit/reach
tests_unit_reach_SOURCES = tests/unit/reach.c
tests_unit_reach_LDADD = $(tests_unit_train_LDADD)
