#!/bin/bash
# The main job and select, with only bash and the installed files. scripts/test-packages runs this after each
# way to install.
set -euo pipefail
trap 'echo "job.sh failed at: $BASH_COMMAND" >&2' ERR
export HF_HUB_OFFLINE=1
sample=$(dirname "$(command -v syzencoder)")/../share/doc/syzencoder/examples/campaign
cd "$(mktemp -d)"

mount="creat(&(0x7f0000000000)='./file0\x00', 0x124)
r0 = getgid()
mount\$bpf(0x0, &(0x7f0000000040)='./file0\x00', &(0x7f0000000080), 0x0, &(0x7f00000000c0)={[{@gid={'gid', 0x3d, r0}}]})"

# post PATH PROGRAM
post() {
    {
        printf 'POST %s HTTP/1.0\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s' "$1" "${#2}" "$2" >&0
        cat
    } <>/dev/tcp/127.0.0.1/8470
}

syzencoder --version
[[ -f $sample/../train.jsonl && -f $sample/../../docs/tutorial.md ]]
syzencoder finetune "$sample/coverprogs.jsonl.xz" --reach __fs_parse \
    -o classifiers/options.safetensors
syzencoder classify - --classifier classifiers/options.safetensors <<<"$mount" |
    grep -o '"label":"Reachable"'

syzencoderd --model scout --classifier-dir classifiers &
syzencoder ping --wait 120
post /v1/embed "$mount" | grep -Eo '"embedding":\[-?[0-9][0-9.e-]*,'
post '/v1/classify?classifier=options' "$mount" | grep -o '"label":"Reachable"'
post '/v1/classify?classifier=options' 'sync()' | grep -o '"label":"Unreachable"'
kill $!
wait $!

syzencoder select "$sample/coverprogs.jsonl.xz" --for "$sample/change.patch" --top 4 >known.jsonl
(($(grep -c '"known":true' known.jsonl) == 4))
syzencoder select "$sample/coverprogs.jsonl.xz" --model scout --for "$sample/change.patch" --top 20 \
    -o programs/ >/dev/null
grep -qr sctp programs
printf '%s\n' "$mount" >mount.syz
echo 'sync()' >sync.syz
syzencoder select sync.syz mount.syz --coverage "$sample/coverprogs.jsonl.xz" --for __fs_parse \
    --top 1 | grep '"id":"mount.syz".*"known":false'
syzencoder focus "$sample/coverprogs.jsonl.xz" --for "$sample/crash.txt" -o focus
[[ -s focus/corpus.db ]]
grep -o focus_areas focus/focus.json
