noinst_LIBRARIES += libmodel.a
libmodel_a_SOURCES = \
	src/model/classifier.c \
	src/model/config.c \
	src/model/coverage_head.c \
	src/model/model.c \
	src/model/reach.c \
	src/model/tensor_group.c \
	src/model/safetensors.c \
	src/model/safetensors_write.c \
	src/model/weights.c
