noinst_LIBRARIES += libencoder.a
libencoder_a_SOURCES = \
	src/encoder/batch.c \
	src/encoder/calibration.c \
	src/encoder/calibration.h \
	src/encoder/embeddings.c \
	src/encoder/embeddings.h \
	src/encoder/forward.c \
	src/encoder/integrated_gradients.c \
	src/encoder/layer.c \
	src/encoder/layer.h \
	src/encoder/layer_pack.c \
	src/encoder/learner.c \
	src/encoder/load.c \
	src/encoder/parts.h \
	src/encoder/mlm_head.c \
	src/encoder/projection.c \
	src/encoder/quadrature.c \
	src/encoder/quadrature.h \
	src/encoder/scoring.h \
	src/encoder/tape.c \
	src/encoder/tape.h \
	src/encoder/target.c \
	src/encoder/workspace.c \
	src/encoder/workspace.h
