noinst_LIBRARIES += libinput.a
libinput_a_SOURCES = src/input/input.c
