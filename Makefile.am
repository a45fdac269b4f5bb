# One library per folder of src/.

AM_CPPFLAGS = -include config.h -I$(srcdir)/include $(DEPS_CFLAGS) $(SYSTEMD_CFLAGS) \
	$(CHECK_CFLAGS) -DSYSCONFDIR='"$(sysconfdir)"' -DPKGDATADIR='"$(pkgdatadir)"' \
	-DSOURCE_DIR='"$(abs_srcdir)"'
# These let marked loops be vectorised, even with sqrtf() or a comparison in them. No OpenMP runtime
# is linked.
VECTOR_CFLAGS = -fopenmp-simd -fno-math-errno -fno-trapping-math
AM_CFLAGS = -std=c11 -pthread $(VECTOR_CFLAGS) $(WARNING_CFLAGS) $(HARDENING_CFLAGS)
AM_LDFLAGS = $(HARDENING_LDFLAGS)
LIBS += $(DEPS_LIBS) $(DNNL_LIBS)

# In a cross build, the manual pages and the unit tests run programs through it.
export EMULATOR
LOG_COMPILER = $(EMULATOR)

# Highest first, as the linker needs them. It takes only what a program uses.
LAYERS = libroutes.a libsyzpilot.a libsteer.a libwire.a libonline.a libcampaign.a \
	libservice.a libtrain.a \
	libsearch.a libreach.a libresults.a libengine.a libencoder.a libinput.a libmodel.a libhub.a libformats.a \
	libhttp.a libgrpc.a libremote.a libdb.a $(KERNELS) libtokenizer.a libsyz.a libbase.a

bin_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
noinst_LIBRARIES =
CLEANFILES =
INSTALL_LOCAL =
UNINSTALL_LOCAL =
EXTRA_DIST = .dockerignore CHANGELOG.md CONTRIBUTING.md Dockerfile LICENSE README.md clients conf debian docs \
	include scripts systemd tests/delivery

# The manual keeps its folders, so that its links work.
MANUAL = $(wildcard $(addprefix $(srcdir)/docs/,*.md *.png internals/*.md))
nobase_doc_DATA = CHANGELOG.md README.md $(MANUAL)

include src/base/local.mk
include src/syz/local.mk
include src/db/local.mk
include src/formats/local.mk
include src/tokenizer/local.mk
include src/kernels/local.mk
include src/http/local.mk
include src/grpc/local.mk
include src/remote/local.mk
include src/model/local.mk
include src/hub/local.mk
include src/input/local.mk
include src/encoder/local.mk
include src/engine/local.mk
include src/results/local.mk
include src/reach/local.mk
include src/train/local.mk
include src/search/local.mk
include src/service/local.mk
include src/online/local.mk
include src/campaign/local.mk
include src/wire/local.mk
include src/steer/local.mk
include src/routes/local.mk
include src/syzpilot/local.mk
include src/daemon/local.mk
include src/cli/local.mk
include conf/local.mk
include data/local.mk
include systemd/local.mk
include docs/man/local.mk
include bench/local.mk
include tests/local.mk

.PHONY: $(INSTALL_LOCAL) $(UNINSTALL_LOCAL)
install-data-local: $(INSTALL_LOCAL)
uninstall-local: $(UNINSTALL_LOCAL)
