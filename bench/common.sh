# shellcheck shell=bash
# What the benchmarks' scripts share.

# shellcheck source=scripts/common.sh
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../scripts/common.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/syzencoder/bench

build_programs() {
    want_build_packages
    install_missing
    configure DEPS_LIBS
    run_make all
}

# choose_python REQUIREMENTS NAME: unless PYTHON is set, sets it to one in the cache that has them.
choose_python() {
    local venv=$cache/$2
    [[ -z ${PYTHON:-} ]] || return 0
    PYTHON=$venv/bin/python
    ! cmp --silent "$1" "$venv/installed" || return 0
    want python3-venv python3 -c 'import ensurepip'
    install_missing
    echo "Installing $1 in $venv, once" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --disable-pip-version-check --requirement "$1" >&2
    cp "$1" "$venv/installed"
}
