noinst_LIBRARIES += libmodel.a
libmodel_a_SOURCES = \
	src/model/classifier.c \
	src/model/config.c \
	src/model/model.c \
	src/model/safetensors.c \
	src/model/weights.c

include src/model/hub.mk
