
noinst_LIBRARIES += libsyz.a
libsyz_a_SOURCES = src/syz/program.c
