#!/bin/bash
# Usage: clients.sh RELEASE SYSTEM WHEELS
# Installs each client from RELEASE's tarball and from its git URL, and tries it on the daemon that
# is installed in SYSTEM. WHEELS keeps pip's downloads. For scripts/test-packages.
set -euo pipefail
release=$1 system=$2 wheels=$3
url=file://$release/repository.git
module=syzencoder.example/syzencoder
folder=$(mktemp -d)
cd "$folder"
touch log

systemd-nspawn --quiet --register=no --keep-unit --console=pipe --directory "$system" \
    --kill-signal SIGTERM --bind-ro "$release/source/tests/data:/data" \
    syzencoderd --listen 127.0.0.1:0 --model /data/tiny --classifier-dir /data/classifiers \
    </dev/null 2>log &
daemon=$!
trap 'kill $daemon; wait $daemon; rm -rf "$folder"' EXIT
until grep -q 'ready after' log; do
    kill -0 $daemon || { cat log && exit 1; }
    sleep 0.2
done
server=http://$(grep -o -m 1 '127.0.0.1:[0-9]*' log)

tar -xf "$release"/syzencoder-*.tar.gz --one-top-level=tarball --strip-components 1

# try_python REQUIREMENT
try_python() {
    python3 -m venv --clear --without-pip venv
    python3 -m pip --python venv install --quiet --no-compile --no-index --find-links "$wheels" "$1"
    venv/bin/python -I - "$server" "$release/source/tests/data/tiny/expected.json" <<'END'
import json, sys
import numpy
from syzencoder import Client

pytorch = json.load(open(sys.argv[2]))["programs"][0]
(vector,) = Client(sys.argv[1]).embed([pytorch["text"]])
numpy.testing.assert_allclose(vector, pytorch["vector"], atol=1e-5)
END
    echo "pip installs $1"
}

# try_go REPLACEMENT
try_go() (
    cd "$(mktemp -d -p .)"
    cat >main.go <<END
package main

import (
	"context"
	"log"

	"$module"
)

func main() {
	client := &syzencoder.Client{URL: "$server"}
	answers, err := client.Classify(context.Background(), "stage1", []string{"sync()"})
	if err != nil || len(answers[0].Probabilities) != 2 {
		log.Fatal(answers, err)
	}
}
END
    go mod init fuzzer
    go mod edit -replace "$module=$1"
    go get "$module"
    go run .
    echo "go gets $1"
)

python3 -m pip download --quiet --dest "$wheels" numpy setuptools
try_python "$folder/tarball/clients/python"
try_python "git+$url#subdirectory=clients/python"

# Go takes only a URL with a host, so git is told that this one is the local repository.
export GOPROXY=direct GOPRIVATE=git.example GOMODCACHE=$folder/modules GOFLAGS=-modcacherw
export GIT_ALLOW_PROTOCOL=https:file GIT_CONFIG_COUNT=1
export GIT_CONFIG_KEY_0=url.$url.insteadOf GIT_CONFIG_VALUE_0=https://git.example/syzencoder
try_go "$folder/tarball/clients/go"
try_go git.example/syzencoder.git/clients/go@main
