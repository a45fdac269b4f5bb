noinst_LIBRARIES += libtrain.a
libtrain_a_SOURCES = \
	src/train/checkpoint.c \
	src/train/classification.c \
	src/train/coverage.c \
	src/train/coverage_set.c \
	src/train/coverage_set.h \
	src/train/dataset.c \
	src/train/dataset.h \
	src/train/evaluate.c \
	src/train/finetune.c \
	src/train/frozen.c \
	src/train/frozen.h \
	src/train/labels.c \
	src/train/loop.c \
	src/train/masked_lm.c \
	src/train/metrics.c \
	src/train/model_folder.c \
	src/train/model_folder.h \
	src/train/optimizer.c \
	src/train/parameters.c \
	src/train/pretrain.c \
	src/train/run.c \
	src/train/run.h \
	src/train/tokenizer.c \
	src/train/trainer.c \
	src/train/trainer.h

UNIT_TESTS += tests/unit/train
tests_unit_train_SOURCES = tests/unit/train.c
tests_unit_train_LDADD = $(LAYERS) $(TESTING)
