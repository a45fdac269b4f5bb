noinst_LIBRARIES += libsyz.a
libsyz_a_SOURCES = \
	src/syz/arguments.c \
	src/syz/corpus.c \
	src/syz/corpus_format.h \
	src/syz/corpus_write.c \
	src/syz/coverage.c \
	src/syz/crash.c \
	src/syz/crash.h \
	src/syz/crc.c \
	src/syz/csv_table.c \
	src/syz/diagnose.c \
	src/syz/encoding.c \
	src/syz/encoding.h \
	src/syz/execution_log.c \
	src/syz/form.c \
	src/syz/form_write.c \
	src/syz/features.c \
	src/syz/json_lines.c \
	src/syz/line.c \
	src/syz/line.h \
	src/syz/program.c \
	src/syz/scanner.h \
	src/syz/source.c \
	src/syz/source.h \
	src/syz/stream.c \
	src/syz/stream.h \
	src/syz/twins.c \
	src/syz/walk.c

UNIT_TESTS += tests/unit/syz tests/unit/coverage tests/unit/reader
tests_unit_syz_SOURCES = tests/unit/syz.c
tests_unit_syz_LDADD = libsyz.a $(TESTING)
tests_unit_coverage_SOURCES = tests/unit/coverage.c
tests_unit_coverage_LDADD = libsyz.a $(TESTING)
tests_unit_reader_SOURCES = tests/unit/reader.c
tests_unit_reader_LDADD = libsyz.a $(TESTING)

UNIT_TESTS += tests/unit/arguments
tests_unit_arguments_SOURCES = tests/unit/arguments.c
tests_unit_arguments_LDADD = libsyz.a $(TESTING)
