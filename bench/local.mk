# Built on demand by bench/run.
EXTRA_PROGRAMS += bench/kernels
bench_kernels_SOURCES = bench/kernels.c
bench_kernels_LDADD = $(KERNELS) libbase.a

EXTRA_DIST += bench/against bench/versus bench/campaign bench/replay
EXTRA_DIST += bench/common.sh bench/reach
EXTRA_DIST += bench/compare bench/coverage bench/evidence bench/requirements.txt bench/run bench/search bench/stress
EXTRA_DIST += bench/focus bench/fuzzer bench/fuzzer_arms bench/novelty bench/syzpilot
