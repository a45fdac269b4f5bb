#!/bin/bash
# What a newcomer types in a fresh clone. scripts/test-packages runs this in a bare system.
set -euxo pipefail
export HF_HUB_OFFLINE=1
# shellcheck source=tests/delivery/docs.sh
source /checks/docs.sh

scripts/run &
daemon=$!
until [[ -x build/syzencoder ]] && build/syzencoder ping 2>/dev/null; do
    kill -0 "$daemon"
    sleep 5
done
examples README.md | grep -v '^scripts/' | bash -e | grep -o '"embedding":\['
kill "$daemon"
wait "$daemon"

examples docs/tutorial.md | bash -eo pipefail
scripts/test
