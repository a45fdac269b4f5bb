bin_PROGRAMS += syzencoder
syzencoder_SOURCES = \
	src/cli/attribute.c \
	src/cli/classify.c \
	src/cli/cluster.c \
	src/cli/command.h \
	src/cli/coverage.c \
	src/cli/embed.c \
	src/cli/evaluate.c \
	src/cli/finetune.c \
	src/cli/focus.c \
	src/cli/heat_map.c \
	src/cli/heat_map.h \
	src/cli/inputs.c \
	src/cli/inputs.h \
	src/cli/interrupt.c \
	src/cli/interrupt.h \
	src/cli/listing.c \
	src/cli/listing.h \
	src/cli/main.c \
	src/cli/meter.c \
	src/cli/meter.h \
	src/cli/model_choice.c \
	src/cli/model_choice.h \
	src/cli/ping.c \
	src/cli/pretrain.c \
	src/cli/pull.c \
	src/cli/results.c \
	src/cli/results.h \
	src/cli/select.c \
	src/cli/session.c \
	src/cli/session.h \
	src/cli/similar.c \
	src/cli/steering.c \
	src/cli/steering.h \
	src/cli/submit.c \
	src/cli/targets.c \
	src/cli/tokenize.c \
	src/cli/train_tokenizer.c \
	src/cli/training.c \
	src/cli/training.h
syzencoder_LDADD = $(LAYERS)

# The same program, with allocations that tests/blackbox/test_allocation.py can make fail.
check_PROGRAMS += tests/unit/failing_cli
tests_unit_failing_cli_SOURCES = $(syzencoder_SOURCES) tests/unit/failing_allocator.c
tests_unit_failing_cli_LDADD = $(syzencoder_LDADD)
tests_unit_failing_cli_LDFLAGS = $(WRAP_ALLOCATIONS)
