bin_PROGRAMS += syzencoder
syzencoder_SOURCES = \
	src/cli/attribute.c \
	src/cli/classify.c \
	src/cli/command.h \
	src/cli/embed.c \
	src/cli/evaluate.c \
	src/cli/finetune.c \
	src/cli/heat_map.c \
	src/cli/heat_map.h \
	src/cli/interrupt.c \
	src/cli/interrupt.h \
	src/cli/journal.c \
	src/cli/journal.h \
	src/cli/main.c \
	src/cli/meter.c \
	src/cli/meter.h \
	src/cli/nearest.c \
	src/cli/nearest.h \
	src/cli/npy.c \
	src/cli/npy.h \
	src/cli/output.c \
	src/cli/output.h \
	src/cli/ping.c \
	src/cli/pipeline.c \
	src/cli/pipeline.h \
	src/cli/pretrain.c \
	src/cli/pull.c \
	src/cli/results.c \
	src/cli/results.h \
	src/cli/saved.c \
	src/cli/saved.h \
	src/cli/session.c \
	src/cli/session.h \
	src/cli/similar.c \
	src/cli/stats.c \
	src/cli/stats.h \
	src/cli/tokenize.c \
	src/cli/train_tokenizer.c \
	src/cli/training.c \
	src/cli/training.h
syzencoder_LDADD = libtrain.a $(SERVICE)

# The same program, with allocations that tests/blackbox/test_allocation.py can make fail.
check_PROGRAMS += tests/unit/failing_cli
tests_unit_failing_cli_SOURCES = $(syzencoder_SOURCES) tests/unit/failing_allocator.c
tests_unit_failing_cli_LDADD = $(syzencoder_LDADD)
tests_unit_failing_cli_LDFLAGS = $(WRAP_ALLOCATIONS)
