#!/bin/bash
# Runs the shell examples of the manual's task pages, and checks what the pages say of the results.
# scripts/test-clients runs this on a free port, and scripts/test-packages in a bare system.
set -euxo pipefail
# shellcheck source=tests/delivery/docs.sh
source "$(dirname "$0")/docs.sh"
export PATH=$PATH:$checkout/build
sample=${SAMPLE:-$checkout/data/examples/campaign}
daemon=

stop_daemon() {
    [[ -z $daemon ]] || { kill "$daemon" && wait "$daemon"; }
}

# A reader would leave it running in another terminal, until the next example.
syzencoderd() {
    stop_daemon
    "$(type -P syzencoderd)" "$@" >/dev/null &
    daemon=$!
    syzencoder ping --wait 60
}

curl() {
    command curl --fail-with-body --silent --show-error "$@"
}

# expect COUNT PATTERN: what the last page printed has that many matches.
expect() {
    [[ $(grep -Eo "$2" printed | wc -l) == "$1" ]]
}

cd "$(mktemp -d)"
trap stop_daemon EXIT
mkdir workdir
syzencoder cluster "$sample/coverprogs.jsonl.xz" --keep workdir/corpus.db >/dev/null

follow docs/embeddings.md >printed
expect 3 '"embedding":\['
{ examples docs/embeddings.md python && echo 'assert vectors.shape == (len(ids), 128)'; } |
    "${PYTHON:-python3}"

follow docs/search.md >printed
expect 6 '"query":"repro.syz"'
[[ -s smaller.db ]]

follow docs/classifiers.md >printed
expect 2 '"label":"Reachable","skip":false'

follow docs/attribution.md >printed
expect 2 '"reliable":true'
tail -n 1 printed | grep '^\[{"name":"ioctl'

follow docs/manager.md >printed
expect 1 '"functions":\[\{"name":"pipe_ioctl"'
expect 1 '"pipe"'
[[ -s sctp.db && -s small.db && -s seeds.db ]]

follow docs/learning.md >printed
expect 1 '"targets":\["sctp_accept"\]'
follow docs/hook.md
follow docs/syzpilot.md

follow docs/security.md >printed
expect 1 '"embedding":\['

SYZENCODER_MODEL=mini follow docs/configuration.md
