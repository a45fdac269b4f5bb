noinst_LIBRARIES += libformats.a
libformats_a_SOURCES = \
	src/formats/c_source.c \
	src/formats/corpus.c \
	src/formats/corpus_write.c \
	src/formats/coverage.c \
	src/formats/crash_stack.c \
	src/formats/crc.c \
	src/formats/csv_table.c \
	src/formats/execution_log.c \
	src/formats/frames.c \
	src/formats/frames.h \
	src/formats/functions.c \
	src/formats/json_lines.c \
	src/formats/json_parser.c \
	src/formats/manager.c \
	src/formats/manager_link.c \
	src/formats/manager_link.h \
	src/formats/mail.c \
	src/formats/patch.c \
	src/formats/raw_coverage.c \
	src/formats/site_readers.h \
	src/formats/sites.c \
	src/formats/source.c \
	src/formats/source.h \
	src/formats/stream.c \
	src/formats/stream.h \
	src/formats/unpacker.c \
	src/formats/walk.c

UNIT_TESTS += tests/unit/coverage
tests_unit_coverage_SOURCES = tests/unit/coverage.c
tests_unit_coverage_LDADD = $(LAYERS) $(TESTING)

UNIT_TESTS += tests/unit/reader
tests_unit_reader_SOURCES = tests/unit/reader.c
tests_unit_reader_LDADD = $(LAYERS) $(TESTING)

UNIT_TESTS += tests/unit/sites
tests_unit_sites_SOURCES = tests/unit/sites.c
tests_unit_sites_LDADD = $(LAYERS) $(TESTING)
