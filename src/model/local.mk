noinst_LIBRARIES += libmodel.a
libmodel_a_SOURCES = \
	src/model/classifier.c \
	src/model/config.c \
	src/model/coverage_head.c \
	src/model/folder.c \
	src/model/folder.h \
	src/model/model.c \
	src/model/modules.c \
	src/model/reach.c \
	src/model/tensor_group.c \
	src/model/safetensors.c \
	src/model/safetensors_write.c \
	src/model/tokenizer_config.c \
	src/model/watched_file.c \
	src/model/watched_file.h \
	src/model/weights.c
