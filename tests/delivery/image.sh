#!/bin/bash
# Usage: image.sh BASE_ROOT SOURCES STORAGE
# Builds the Dockerfile with buildah on a base made of BASE_ROOT, and runs the images, each in a
# network namespace of its own. STORAGE keeps the layers for the next run. For scripts/test-packages.
set -euxo pipefail
base_root=$1 sources=$2 storage=$3
tiny=$sources/tests/data/tiny
hub=127.0.0.1:18470

buildah() {
    BUILDAH_RUNTIME=runc command buildah --root "$storage/images" --runroot "$storage/run" "$@"
}

# OCI's format has no health checks.
build() {
    buildah build --format docker --layers --pull-never --network host \
        --build-arg BASE=localhost/base --tag "$@" "$sources"
}

# run IMAGE SCRIPT [FLAG]...
run() {
    buildah run --network none "${@:3}" "$(buildah from --pull-never "$1")" bash -ec "$2"
}

# shellcheck disable=SC2016
serves='
    [[ $EUID != 0 && ! -e /usr/bin/cc ]]
    syzencoder ping && exit 1
    syzencoderd &
    syzencoder ping --wait 120
    kill $!
    wait $!'

mkdir -p "$storage/hub/org/tiny/resolve"
cp -r "$tiny" "$storage/hub/org/tiny/resolve/main"
busybox httpd -f -p $hub -h "$storage/hub" &
hub_process=$!
trap 'kill $hub_process; buildah rm --all' EXIT

if ! buildah inspect --type image base &>/dev/null; then
    base=$(buildah from scratch)
    buildah add "$base" "$base_root" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
    buildah commit --quiet "$base" base
fi

build plain
buildah inspect --format '{{.Docker.Config.Healthcheck.Test}}' plain | grep -F 'syzencoder ping'
# A CI job runs as a user that the image does not know.
for user in 8470 12345; do
    run plain /checks/job.sh --volume "$sources/tests/delivery:/checks:ro" --user $user \
        --env SYZENCODER_ALLOW_ANONYMOUS=1
done
run plain 'timeout 60 syzencoderd 2>&1 | grep "other hosts can reach"'
run plain "$serves" --volume "$tiny:/model:ro" --env SYZENCODER_MODEL=/model \
    --env SYZENCODER_ALLOW_ANONYMOUS=1
run plain "$serves" --env SYZENCODER_MODEL=mini --env SYZENCODER_ALLOW_ANONYMOUS=1
run plain "$serves" --env SYZENCODER_MODEL=scout --env SYZENCODER_ALLOW_ANONYMOUS=1 \
    --env SYZENCODER_STATE_DIR=/var/lib/syzencoder/state \
    --env SYZENCODER_SYZPILOT_LISTEN=127.0.0.1:48000

# shellcheck disable=SC2016
learns='
    echo admin >/tmp/key
    syzencoderd &
    syzencoder ping --wait 120
    syzencoder submit a - <<<"{\"program\": \"sync()\", \"label\": 1}"
    kill $!
    wait $!'
run plain "$learns" --env SYZENCODER_MODEL=scout --env SYZENCODER_ALLOW_ANONYMOUS=1 \
    --env SYZENCODER_STATE_DIR=/var/lib/syzencoder/state --env SYZENCODER_ADMIN_KEY_FILE=/tmp/key

build baked --build-arg MODEL=org/tiny --build-arg HF_ENDPOINT=http://$hub
echo secret >"$storage/key"
run baked "$serves" --volume "$storage/key:/key:ro" --env SYZENCODER_API_KEY_FILE=/key
run baked "$serves" --user 12345 --env SYZENCODER_ALLOW_ANONYMOUS=1
buildah images
