noinst_LIBRARIES += libencoder.a
libencoder_a_SOURCES = \
	src/encoder/attribution.c \
	src/encoder/cpu/calibration.c \
	src/encoder/cpu/cpu.h \
	src/encoder/cpu/embeddings.c \
	src/encoder/cpu/forward.c \
	src/encoder/cpu/layer.c \
	src/encoder/cpu/layer.h \
	src/encoder/cpu/layer_pack.c \
	src/encoder/cpu/load.c \
	src/encoder/cpu/mlm_head.c \
	src/encoder/cpu/stack.c \
	src/encoder/cpu/tape.c \
	src/encoder/cpu/wide_head.c \
	src/encoder/device.c \
	src/encoder/device_ops.h \
	src/encoder/learner.c \
	src/encoder/packed_head.c \
	src/encoder/quadrature.c \
	src/encoder/quadrature.h \
	src/encoder/target.c

UNIT_TESTS += tests/unit/quadrature
tests_unit_quadrature_SOURCES = tests/unit/quadrature.c
tests_unit_quadrature_LDADD = libencoder.a $(TESTING)
