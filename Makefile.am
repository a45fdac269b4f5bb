# One library per folder of src/. A program or test links the ones it needs, highest layer first.

AM_CPPFLAGS = -include config.h -I$(srcdir)/include $(DEPS_CFLAGS) $(SYSTEMD_CFLAGS) \
	$(CHECK_CFLAGS) -DSYSCONFDIR='"$(sysconfdir)"' -DSOURCE_DIR='"$(abs_srcdir)"'
AM_CFLAGS = -std=c11 -pthread $(WARNING_CFLAGS) $(HARDENING_CFLAGS)
AM_LDFLAGS = $(HARDENING_LDFLAGS)
LIBS += $(DEPS_LIBS) $(DNNL_LIBS)

bin_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
CLEANFILES =
EXTRA_DIST = LICENSE README.md docs include scripts

include src/base/local.mk
include src/syz/local.mk
include src/tokenizer/local.mk
include src/http/local.mk
include src/model/local.mk
include src/input/local.mk
include src/cli/local.mk
include tests/local.mk
