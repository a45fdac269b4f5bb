#!/bin/bash
# The examples of the reference pages, with the bundled models and the files that they name.
# scripts/test-packages runs this in the system that clone.sh has built in, on loopback alone.
set -euxo pipefail
# shellcheck source=tests/delivery/docs.sh
source /checks/docs.sh
export PATH=/src/build:$PATH SYZENCODER_MODEL=mini
daemon=

stop_daemon() {
    [[ -z $daemon ]] || { kill "$daemon" && wait "$daemon"; }
}

# A reader would leave it running in another terminal, until the next example.
syzencoderd() {
    stop_daemon
    /src/build/syzencoderd "$@" &
    daemon=$!
    syzencoder ping --wait 60
}

systemctl() {
    [[ $* == 'reload syzencoderd' ]]
    kill -HUP "$daemon"
}

curl() {
    command curl --fail-with-body --silent --show-error \
        --retry "${retries:-0}" --retry-all-errors --retry-delay 1 "$@" | cut -c -200
}

less() {
    tail -n 3
}

cd "$(mktemp -d)"
trap stop_daemon EXIT
mkdir workdir
cp /src/tests/fuzz/seeds/reader/corpus workdir/corpus.db
printf '%s\n' 'r0 = socket(0x2, 0x1, 0x0)' 'listen(r0, 0x5)' >repro.syz
echo admin >admin.key
head -n 100 /src/data/examples/train.jsonl |
    sed -E 's/"idle"/"Unreachable"/; s/"(accepted|received)"/"Reachable"/' >labelled.jsonl
syzencoder finetune labelled.jsonl --steps 20 -o classifiers/reach.safetensors
cp classifiers/reach.safetensors .

follow docs/cli.md
{ echo 'import json, numpy' && examples docs/cli.md python; } | python3
rm corpus.npy*
SYZENCODER_MODEL=scout follow docs/search.md
follow docs/configuration.md
follow docs/security.md

syzencoderd --classifier-dir classifiers --admin-key-file admin.key
follow docs/api.md
follow docs/attribution.md 1
follow docs/clients.md
examples docs/clients.md python 1 | PYTHONPATH=/src/clients/python python3
follow docs/training.md
follow docs/classifiers.md 3

unset SYZENCODER_MODEL
rm -r classifiers
ln -s /src/data .
cp data/examples/campaign/earlier.jsonl.xz executions.jsonl
cp data/examples/campaign/later.jsonl.xz later.jsonl
follow docs/classifiers.md 1
syzencoder classify later.jsonl --classifier classifiers/accept.safetensors --top 50 \
    -o workdir/corpus.db --overwrite
follow docs/attribution.md 2
follow docs/page.md
# Its last request fails until the first round has ended.
retries=60 follow docs/learning.md 1
follow docs/syzpilot.md
