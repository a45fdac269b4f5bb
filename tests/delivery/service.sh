#!/bin/bash
# Installs /syzencoder.deb and puts the service through its life. scripts/test-packages runs this
# inside a system that it has booted for the purpose, with no network but loopback.
exec >/check.log 2>&1
set -euxo pipefail
trap 'journalctl --no-pager --unit syzencoderd' ERR

data=/src/tests/data
url=localhost:8470

property() {
    systemctl show --value --property "$1" syzencoderd
}

embed() {
    curl -sS -o /dev/null -w '%{http_code}' --data-binary 'close(0x3)' "$@" "$url/v1/embed"
}

restart_with() {
    printf '%s\n' "$@" >/etc/syzencoderd.conf
    systemctl reset-failed
    systemctl restart syzencoderd
}

eventually() {
    for _ in {1..60}; do
        "$@" && return
        sleep 3
    done
    false
}

has_classifier() {
    curl -fsS "$url/v1/classifiers" | grep -q "\"$1\""
}

has_restarted() {
    [[ $(property NRestarts) == 1 && $(property SubState) == running ]]
}

: It serves once installed, in its sandbox, and keeps the configuration that was there.
echo "model = $data/tiny" >/etc/syzencoderd.conf
dpkg --force-confold --install /syzencoder.deb
[[ $(embed) == 200 && $(systemctl is-enabled syzencoderd.socket) == disabled ]]
status=/proc/$(property MainPID)/status
[[ $(stat -c %U "$status") == syzencoder && $(property ControlGroup) == /syzencoder.slice/* ]]
grep -P '^CapBnd:\t0+$' "$status"
(($(awk '/^Seccomp_filters/ { print $2 }' "$status" /proc/1/status | paste -sd -) > 0))

: The bundled model is found, by the command and by the service.
echo 'sync()' | syzencoder embed - --model mini | grep -q '"embedding"'
restart_with 'model = mini'
[[ $(embed) == 200 ]]
restart_with "model = $data/tiny"

: A reload finds a new classifier.
install -m 644 $data/classifiers/stage1.safetensors /var/lib/syzencoder/classifiers
systemctl reload syzencoderd
eventually has_classifier stage1

: oneDNN compiles and runs its kernels under the system call filter.
for precision in f32 int8; do
    restart_with "model = $data/tiny" 'products = onednn' "precision = $precision"
    [[ $(embed) == 200 ]]
    curl -fsS -o /dev/null --data-binary 'close(0x3)' "$url/v1/attribute?classifier=stage1"
    grep -q ' rwxp ' "/proc/$(property MainPID)/maps"
done

: The configuration chooses the address and the classifier folder.
restart_with "model = $data/tiny" "classifier-dir = $data/classifiers" \
    'listen = unix:/run/syzencoder/socket'
setpriv --reuid nobody --regid syzencoder --clear-groups \
    curl -fsS --unix-socket /run/syzencoder/socket localhost/v1/classifiers | grep stage3

: A model from the hub goes to the cache.
mkdir -p /hub/org/tiny/resolve /etc/systemd/system/syzencoderd.service.d
cp -r $data/tiny /hub/org/tiny/resolve/main
busybox httpd -p 127.0.0.1:8000 -h /hub
printf '%s\n' '[Service]' 'Environment=HF_ENDPOINT=http://localhost:8000' \
    >/etc/systemd/system/syzencoderd.service.d/hub.conf
systemctl daemon-reload
restart_with 'model = org/tiny'
[[ $(embed) == 200 && -d /var/cache/syzencoder/hub/models--org--tiny ]]

: The watchdog replaces a daemon that hangs.
kill -STOP "$(property MainPID)"
eventually has_restarted

: The socket starts it, and the first request is answered.
systemctl stop syzencoderd
[[ $(property Result) == success ]]
systemctl start syzencoderd.socket
[[ $(embed) == 200 ]]
systemctl stop syzencoderd.socket syzencoderd

: Keys come from the credential store.
install -d -m 700 /etc/credstore
(umask 077 && echo user >/etc/credstore/syzencoder.api-key)
(umask 077 && echo admin >/etc/credstore/syzencoder.admin-key)
restart_with 'model = org/tiny' 'listen = 0.0.0.0:8470'
[[ $(embed) == 401 && $(embed --oauth2-bearer user) == 200 ]]
curl -fsS --oauth2-bearer admin -T $data/classifiers/stage2.safetensors "$url/v1/classifiers/sent"

: It learns in the sandbox, and a restart keeps what it learnt.
for i in {1..200}; do
    printf '{"program": "call%d(%d)", "label": %d}\n' $((i % 8)) "$i" $((i % 8 == 0))
done | syzencoder submit learnt - --admin-key-file /etc/credstore/syzencoder.admin-key
eventually test -f /var/lib/syzencoder/classifiers/learnt.safetensors
systemctl restart syzencoderd
curl -fsS --oauth2-bearer user "$url/v1/classifiers/learnt" | grep '"examples":200'

: A SyzPilot task gets its ports in the sandbox, and outlives a restart.
restart_with 'model = org/tiny' 'syzpilot-listen = 127.0.0.1:48000'
curl -fsS localhost:48000/register \
    --json '{"uuid": "u", "task_name": "t", "mode": "direct", "http_port": 8000}' |
    grep '"receiver_port":31001'
systemctl restart syzencoderd
: </dev/tcp/127.0.0.1/31001
curl -fsS -X POST localhost:48000/unregister/u@t@1

: A mistake in the configuration is not tried again and again.
restart_with 'modle = org/tiny' || true
[[ $(property SubState) == failed ]]

: An upgrade restarts it, and a purge leaves only the classifiers.
restart_with 'model = org/tiny'
before=$(property MainPID)
dpkg --install /syzencoder.deb
[[ $(property SubState) == running && $(property MainPID) != "$before" ]]
systemctl stop syzencoderd
systemctl start syzencoderd.socket syzencoderd
dpkg --purge syzencoder
[[ $(embed) == 000 && ! -e /etc/syzencoderd.conf && ! -e /var/cache/syzencoder ]]
[[ -f /var/lib/syzencoder/classifiers/sent.safetensors ]]

set +x
echo passed
