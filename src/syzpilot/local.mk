noinst_LIBRARIES += libsyzpilot.a
libsyzpilot_a_SOURCES = \
	src/syzpilot/controller.c \
	src/syzpilot/courier.c \
	src/syzpilot/guidance.c \
	src/syzpilot/guide.c \
	src/syzpilot/internal.h \
	src/syzpilot/messages.c \
	src/syzpilot/messages.h \
	src/syzpilot/metrics.c \
	src/syzpilot/predictions.c \
	src/syzpilot/receiver.c \
	src/syzpilot/settings.c \
	src/syzpilot/syzpilot.c \
	src/syzpilot/tasks.c \
	src/syzpilot/tasks.h
nodist_libsyzpilot_a_SOURCES = proto/inference.pb-c.c proto/training.pb-c.c

proto_headers = proto/inference.pb-c.h proto/training.pb-c.h
EXTRA_DIST += src/syzpilot/inference.proto src/syzpilot/training.proto
CLEANFILES += $(nodist_libsyzpilot_a_SOURCES) $(proto_headers)

src/syzpilot/messages.$(OBJEXT) src/syzpilot/messages.c.tidy: $(proto_headers)
proto/%.pb-c.c proto/%.pb-c.h: src/syzpilot/%.proto
	$(AM_V_GEN)$(MKDIR_P) proto && $(PROTOC_C) --proto_path=$(<D) --c_out=proto $<
