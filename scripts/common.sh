# shellcheck shell=bash
# What the scripts share: installing packages and building. Nothing here changes the current folder
# or writes to standard output.
#
#   BUILD_DIR                       where to build (default: build/ in the checkout)
#   CC, CFLAGS, CPPFLAGS, LDFLAGS   go to configure; a change rebuilds everything
#   JOBS                            how many things to do at once (default: one per processor)

root=$(realpath "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/..")
build=$(realpath -m "${BUILD_DIR:-$root/build}")
jobs=${JOBS:-$(nproc)}
missing=()

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# want PACKAGE TEST...: notes Debian's PACKAGE as missing unless TEST succeeds. Asking for the thing
# itself accepts it from any package, on any system.
want() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

compiles() {
    local compiler
    read -ra compiler <<<"${CC:-cc} ${CPPFLAGS:-}"
    "${compiler[@]}" -E -include "$1" -x c /dev/null
}

has_certificates() {
    compgen -G '/etc/ssl/certs/*' || compgen -G '/etc/pki/tls/certs/*'
}

want_build_packages() {
    want gcc command -v cc
    want libc6-dev compiles stdio.h
    want make command -v make
    want autoconf command -v autoreconf
    want automake command -v automake
    want pkg-config command -v pkg-config
    want ca-certificates has_certificates
    want libarchive-dev pkg-config libarchive
    want libcsv-dev compiles csv.h
    want libcurl4-openssl-dev pkg-config libcurl
    want libdnnl-dev compiles dnnl.h
    want libinih-dev pkg-config inih
    want libjansson-dev pkg-config jansson
    want libmicrohttpd-dev pkg-config libmicrohttpd
    want libnghttp2-dev pkg-config libnghttp2
    want libpcre2-dev pkg-config libpcre2-8
    want libprotobuf-c-dev pkg-config libprotobuf-c
    want libsqlite3-dev pkg-config sqlite3
    want libuv1-dev pkg-config libuv
    want libxxhash-dev pkg-config libxxhash
    want libyajl-dev pkg-config yajl
    want nettle-dev pkg-config nettle
    want protobuf-c-compiler command -v protoc-c
    want zlib1g-dev pkg-config zlib
    # Optional, so its absence should stop nobody who cannot simply be given it.
    if [[ -f /etc/debian_version ]]; then
        want libsystemd-dev pkg-config libsystemd
    fi
}

install_missing() {
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null ||
        die "please install what Debian calls: ${missing[*]}"

    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "please run as root: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing ${missing[*]}" >&2
    # One unreachable source fails the update, though the others may have all we need.
    "${apt[@]}" update >&2 </dev/null || true
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 </dev/null ||
        die "could not install: ${missing[*]}"
    missing=()
}

chosen_settings() {
    local name
    for name in CC CFLAGS CPPFLAGS LDFLAGS; do
        [[ -z ${!name:-} ]] || echo "$name=${!name}"
    done
}

# is_configured [VARIABLE...]: for this place, these settings, and with each VARIABLE found.
is_configured() {
    local name
    grep -qsxF "abs_builddir = $build" "$build/Makefile" || return
    [[ $(cat "$build/settings" 2>/dev/null) == "$(chosen_settings)" ]] || return
    for name; do
        grep -q "^$name = ." "$build/Makefile" || return
    done
}

# Once there is a Makefile, it reruns the autotools by itself when their input changes.
configure() {
    if [[ ! -x $root/configure || ! -f $root/Makefile.in || ! -d $root/build-aux ]]; then
        autoreconf --install "$root" >&2
    fi
    is_configured "$@" && return
    echo "Configuring $build" >&2
    mkdir -p "$build"
    (cd "$build" && "$(realpath --relative-to=. "$root")/configure" --quiet) >&2
    run_make clean
    chosen_settings >"$build/settings"
}

# The lock lets several daemons be started from one checkout at once.
run_make() {
    flock --close "$build" make --silent --no-print-directory -C "$build" -j "$jobs" "$@" >&2
}
