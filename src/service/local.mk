noinst_LIBRARIES += libservice.a
libservice_a_SOURCES = \
	src/service/classifier.c \
	src/service/classifiers.c
