noinst_LIBRARIES += libmodel.a
libmodel_a_SOURCES = \
	src/model/classifier.c \
	src/model/config.c \
	src/model/locate.c \
	src/model/model.c \
	src/model/part.c \
	src/model/safetensors.c \
	src/model/safetensors_write.c \
	src/model/weights.c

include src/model/hub.mk
