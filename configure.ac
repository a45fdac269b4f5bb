AC_PREREQ([2.69])
AC_INIT([syzencoder], [0.2.0])
AC_CONFIG_SRCDIR([src/base/error.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_CANONICAL_HOST
AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
AC_SUBST([ARFLAGS], [cr])

PKG_CHECK_MODULES([DEPS], [libmicrohttpd >= 0.9.75 jansson >= 2.14 libuv >= 1.43 libpcre2-8 >= 10.39
                           libcurl >= 7.81 zlib inih nettle sqlite3 >= 3.37
                           libnghttp2 >= 1.43 libprotobuf-c >= 1.3 libarchive >= 3.6 yajl >= 2.1
                           libxxhash >= 0.8])
AC_CHECK_PROGS([PROTOC_C], [protoc-c])
AS_IF([test -z "$PROTOC_C"], [AC_MSG_ERROR([protoc-c is needed (protobuf-c-compiler)])])
dnl Not searched for: under -Werror, clang fails any such probe for a function that it has built in.
LIBS="-lm $LIBS"
AC_SEARCH_LIBS([dlsym], [dl])

dnl libcsv and oneDNN install no pkg-config file.
AC_SEARCH_LIBS([csv_init], [csv], [], [AC_MSG_ERROR([libcsv is needed (libcsv-dev)])])
AC_CHECK_HEADER([dnnl.h], [], [AC_MSG_ERROR([oneDNN 2.6 or later is needed (libdnnl-dev)])])
AC_CHECK_LIB([dnnl], [dnnl_engine_create], [AC_SUBST([DNNL_LIBS], [-ldnnl])],
             [AC_MSG_ERROR([oneDNN 2.6 or later is needed (libdnnl-dev)])])

PKG_CHECK_MODULES([SYSTEMD], [libsystemd],
                  [AC_DEFINE([HAVE_SYSTEMD], [1], [Define if libsystemd is available.])],
                  [AC_MSG_NOTICE([no libsystemd: building without notification and activation])])

PKG_CHECK_MODULES([CHECK], [check >= 0.15], [],
                  [AC_MSG_WARN([Check is missing: "make check" will not build])])

AC_ARG_VAR([PYTHON], [a Python 3 with pytest and NumPy, for the black-box tests])
AC_MSG_CHECKING([for a Python with pytest and NumPy])
for python in "$PYTHON" /usr/bin/python3 python3; do
    AS_IF(["$python" -c 'import numpy, pytest' 2>/dev/null], [PYTHON=$python; break])
done
AC_MSG_RESULT([${PYTHON:-none}])

AC_ARG_VAR([EMULATOR], [runs the programs of a cross build, such as qemu-aarch64])
AS_IF([test "$cross_compiling" = yes && test -z "$EMULATOR"],
      [AC_MSG_ERROR([a cross build runs its programs to write the manual pages: set EMULATOR=qemu-$host_cpu])])

AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])

dnl KEEP_FLAGS(VARIABLE, FLAGS): appends those of FLAGS that the toolchain accepts.
AC_DEFUN([KEEP_FLAGS], [
    for flag in m4_normalize([$2]); do
        AC_MSG_CHECKING([whether $CC accepts $flag])
        saved_CFLAGS=$CFLAGS
        CFLAGS="$CFLAGS -Werror $flag"
        AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])],
                       [AC_MSG_RESULT([yes]); $1="$$1 $flag"], [AC_MSG_RESULT([no])])
        CFLAGS=$saved_CFLAGS
    done
    AC_SUBST([$1])
])

KEEP_FLAGS([WARNING_CFLAGS], [-Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wundef -Wwrite-strings
                              -Wstrict-prototypes -Wmissing-prototypes])
dnl clang warns of each marked loop that a sanitizer keeps it from vectorising.
AS_IF([$CC --version | grep -q clang], [KEEP_FLAGS([WARNING_CFLAGS], [-Wno-pass-failed])])
KEEP_FLAGS([HARDENING_CFLAGS], [-fPIE -fstack-protector-strong -fstack-clash-protection
                                -fcf-protection])
dnl Elsewhere clang links with this flag, and then warns of it at every compilation.
AS_IF([test "$host_cpu" = aarch64],
      [KEEP_FLAGS([HARDENING_CFLAGS], [-mbranch-protection=standard])])
KEEP_FLAGS([HARDENING_LDFLAGS], [-pie -Wl,-z,relro -Wl,-z,now -Wl,-z,noexecstack -Wl,--as-needed])

dnl The stand-in frames of GCC's AddressSanitizer are not aligned for 64-byte vectors.
AS_IF([$CC --version | grep -q clang], [],
      [KEEP_FLAGS([AVX512_CFLAGS], [--param=asan-use-after-return=0])])

dnl Fortification needs the optimiser and hides accesses from the sanitizers.
AS_CASE([" $CPPFLAGS $CFLAGS "],
        [*_FORTIFY_SOURCE* | *-fsanitize=* | *" -O0 "*], [],
        [*" -O"*], [HARDENING_CFLAGS="$HARDENING_CFLAGS -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2"])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
