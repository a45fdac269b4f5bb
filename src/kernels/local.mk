noinst_LIBRARIES += libkernels.a
libkernels_a_SOURCES = \
	src/kernels/attention.c \
	src/kernels/backend.c \
	src/kernels/context.h \
	src/kernels/gemm.c \
	src/kernels/kernels.c \
	src/kernels/kernels.h \
	src/kernels/learning.c \
	src/kernels/linear.c \
	src/kernels/linear_pack.c \
	src/kernels/norm.c \
	src/kernels/onednn.h \
	src/kernels/onednn_compat.h \
	src/kernels/packed.h \
	src/kernels/plain_loops.c \
	src/kernels/polynomials.h \
	src/kernels/portable_matmul.c \
	src/kernels/precision.c \
	src/kernels/matmul.h \
	src/kernels/matmul_onednn.c \
	src/kernels/matmul_own.c \
	src/kernels/quantize.c \
	src/kernels/quantize.h \
	src/kernels/rows.c \
	src/kernels/scan.c \
	src/kernels/tasks.c \
	src/kernels/thread_pool.c \
	src/kernels/thread_pool.h \
	src/kernels/vector_math.h \
	src/kernels/vectors.h
KERNELS = libkernels.a

# The only code built for more than the baseline processor. kernels_detect() guards the way in.
if X86_64
noinst_LIBRARIES += libavx2.a libavx512.a
libavx2_a_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -DLANES=8
libavx2_a_SOURCES = src/kernels/avx2_matmul.c src/kernels/plain_loops.c src/kernels/rows.c
libavx512_a_CFLAGS = $(AM_CFLAGS) $(AVX512_CFLAGS) -mavx512f -mavx512bw -mavx512dq -mfma -DLANES=16
libavx512_a_SOURCES = src/kernels/avx512_matmul.c src/kernels/plain_loops.c src/kernels/rows.c
KERNELS += libavx2.a libavx512.a
endif

UNIT_TESTS += tests/unit/kernels
tests_unit_kernels_SOURCES = tests/unit/kernels.c
tests_unit_kernels_LDADD = $(KERNELS) $(TESTING)

UNIT_TESTS += tests/unit/thread_pool
tests_unit_thread_pool_SOURCES = tests/unit/thread_pool.c
tests_unit_thread_pool_LDADD = $(KERNELS) $(TESTING)
