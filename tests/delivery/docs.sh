# shellcheck shell=bash
# For the checks that run the documentation as it is written, from a clone in CHECKOUT or /src.
checkout=${CHECKOUT:-/src}

# examples PAGE [LANGUAGE [NUMBER]]: the page's examples in order, or only that one.
examples() {
    awk -v language="${2:-sh}" -v wanted="${3:-0}" '
        /^```/ { inside = $0 == "```" language; number += inside; next }
        inside && (!wanted || number == wanted)' "$checkout/$1" | grep .
}

# follow PAGE [NUMBER]: runs its shell examples in this shell. With SYZENCODER_LISTEN, they use that
# address and leave the usual ports alone.
follow() {
    local commands
    commands=$(examples "$1" sh "${2:-}")
    if [[ ${SYZENCODER_LISTEN:-} ]]; then
        commands=$(sed -E "s/[a-z0-9.]+:8470/$SYZENCODER_LISTEN/; s/:48000/:0/" <<<"$commands")
    fi
    eval "$commands"
}
