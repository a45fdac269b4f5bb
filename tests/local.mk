# Each folder's local.mk adds its suite to UNIT_TESTS.

check_LIBRARIES = libtesting.a
libtesting_a_SOURCES = tests/unit/testing.c tests/unit/testing.h
TESTING = libtesting.a libbase.a $(CHECK_LIBS)

# For a program that is linked with tests/unit/failing_allocator.c.
WRAP_ALLOCATIONS = $(AM_LDFLAGS) \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=mmap,--wrap=pthread_create \
	-Wl,--wrap=vasprintf,--wrap=__vasprintf_chk,--wrap=pcre2_match_data_create_8 \
	-Wl,--wrap=dnnl_primitive_create,--wrap=dnnl_primitive_execute,--wrap=dnnl_sgemm

# The two programs, with work that a black-box test can hold: see tests/unit/gate.c.
WRAP_WORK = $(AM_LDFLAGS) \
	-Wl,--wrap=encoder_forward,--wrap=integrated_gradients_advance,--wrap=file_replace,--wrap=fsync \
	-Wl,--wrap=cache_get
check_PROGRAMS += tests/unit/gated_daemon tests/unit/gated_cli
tests_unit_gated_daemon_SOURCES = $(syzencoderd_SOURCES) tests/unit/gate.c
tests_unit_gated_daemon_LDADD = $(syzencoderd_LDADD)
tests_unit_gated_daemon_LDFLAGS = $(WRAP_WORK)
tests_unit_gated_cli_SOURCES = $(syzencoder_SOURCES) tests/unit/gate.c
tests_unit_gated_cli_LDADD = $(syzencoder_LDADD)
tests_unit_gated_cli_LDFLAGS = $(WRAP_WORK)

check_PROGRAMS += $(UNIT_TESTS)
TESTS = tests/blackbox/run $(UNIT_TESTS)
AM_TESTS_ENVIRONMENT = export BUILD_DIR='$(abs_builddir)' PYTHON='$(PYTHON)';

EXTRA_DIST += tests/blackbox tests/data tests/fuzz tests/reference

.PHONY: check-programs
check-programs: $(check_PROGRAMS)

# For scripts/fuzz, which configures a build with clang and the sanitizers.
tests/fuzz/%.fuzzer: tests/fuzz/%.c $(noinst_LIBRARIES)
	$(AM_V_CCLD)$(MKDIR_P) $(@D) && $(COMPILE) -fsanitize=fuzzer $(LDFLAGS) -o $@ $< \
		-Wl,--start-group $(noinst_LIBRARIES) -Wl,--end-group $(LIBS) $(SYSTEMD_LIBS)

# For scripts/lint. Nothing is compiled, so every file may be offered every instruction set.
if X86_64
TIDY_FLAGS = -march=sapphirerapids
endif
%.c.tidy: %.c config.h
	clang-tidy --quiet --checks='clang-diagnostic-*' $< -- -fno-caret-diagnostics -std=c11 \
		$(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS) $(WARNING_CFLAGS) $(TIDY_FLAGS)
