#!/bin/bash
# The examples of docs/deployment.md, but for Docker's. scripts/test-packages runs this inside a
# system that it has booted for the purpose.
exec >/check.log 2>&1
set -euxo pipefail
trap 'journalctl --no-pager --unit syzencoderd' ERR
# shellcheck source=tests/delivery/docs.sh
source /checks/docs.sh
export DEB_BUILD_OPTIONS=nocheck MAKEFLAGS
MAKEFLAGS=-j$(nproc)

status_of_embed() {
    curl -sS -o /dev/null -w '%{http_code}' --data-binary 'sync()' "$@" localhost:8470/v1/embed
}

: Whatever apt and dpkg ask, the answer is to go on and to keep the configuration.
echo 'APT::Get::Assume-Yes "true"; Dpkg::Options:: "--force-confold";' >/etc/apt/apt.conf.d/answers

: The package.
cd /src
echo 'model = mini' >/etc/syzencoderd.conf
follow docs/deployment.md 1
[[ $(status_of_embed) == 200 ]]
dpkg --purge syzencoder
dpkg-buildpackage --rules-target=clean

: make install, with the sources deleted afterwards.
echo 'model = mini' >/etc/syzencoderd.conf
follow docs/deployment.md 2
cd /
find /src -mindepth 1 -maxdepth 1 ! -name docs -exec rm -r {} +
[[ $(status_of_embed) == 200 ]]

: Keys, and socket activation.
follow docs/deployment.md 3
follow docs/deployment.md 4
[[ $(status_of_embed) == 401 ]]
[[ $(status_of_embed --oauth2-bearer "$(cat /etc/credstore/syzencoder.api-key)") == 200 ]]

set +x
echo passed
