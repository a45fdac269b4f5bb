noinst_LIBRARIES += libtrain.a
libtrain_a_SOURCES = \
	src/train/checkpoint.c \
	src/train/checkpoint.h \
	src/train/confusion.c \
	src/train/confusion.h \
	src/train/dataset.c \
	src/train/dataset.h \
	src/train/evaluate.c \
	src/train/finetune.c \
	src/train/folder.c \
	src/train/folder.h \
	src/train/frozen.c \
	src/train/frozen.h \
	src/train/initial.c \
	src/train/initial.h \
	src/train/labels.c \
	src/train/labels.h \
	src/train/loop.c \
	src/train/loop.h \
	src/train/masking.c \
	src/train/masking.h \
	src/train/network.c \
	src/train/network.h \
	src/train/optimizer.c \
	src/train/optimizer.h \
	src/train/parameters.c \
	src/train/parameters.h \
	src/train/pretrain.c \
	src/train/selection.c \
	src/train/selection.h \
	src/train/workbench.c \
	src/train/workbench.h

UNIT_TESTS += tests/unit/train
tests_unit_train_SOURCES = tests/unit/train.c
tests_unit_train_LDADD = libtrain.a libencoder.a libmodel.a libinput.a libtokenizer.a libsyz.a \
	$(KERNELS) $(TESTING)
