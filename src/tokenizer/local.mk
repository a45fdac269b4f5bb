noinst_LIBRARIES += libtokenizer.a
libtokenizer_a_SOURCES = \
	src/tokenizer/added.c \
	src/tokenizer/bpe.c \
	src/tokenizer/bpe.h \
	src/tokenizer/encode.c \
	src/tokenizer/fields.c \
	src/tokenizer/fields.h \
	src/tokenizer/heap.h \
	src/tokenizer/lexicon.c \
	src/tokenizer/lexicon.h \
	src/tokenizer/merger.c \
	src/tokenizer/merger.h \
	src/tokenizer/pattern.c \
	src/tokenizer/pattern.h \
	src/tokenizer/pretokenizer.c \
	src/tokenizer/segment.h \
	src/tokenizer/splitter.h \
	src/tokenizer/stages.h \
	src/tokenizer/tokenizer.c \
	src/tokenizer/trainer.c \
	src/tokenizer/vocabulary.c \
	src/tokenizer/vocabulary.h

EXTRA_PROGRAMS += bench/tokenize
CLEANFILES += bench/tokenize
bench_tokenize_SOURCES = bench/tokenize.c
bench_tokenize_LDADD = libtokenizer.a libbase.a

UNIT_TESTS += tests/unit/tokenizer
tests_unit_tokenizer_SOURCES = tests/unit/tokenizer.c
tests_unit_tokenizer_LDADD = libtokenizer.a $(TESTING)
