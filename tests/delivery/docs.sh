# shellcheck shell=bash
# For the checks that run the documentation as it is written, from a clone in /src.

# examples PAGE [LANGUAGE [NUMBER]]: the page's examples in order, or only that one.
examples() {
    awk -v language="${2:-sh}" -v wanted="${3:-0}" '
        /^```/ { inside = $0 == "```" language; number += inside; next }
        inside && (!wanted || number == wanted)' "/src/$1" | grep .
}

# follow PAGE [NUMBER]: runs its shell examples in this shell.
follow() {
    local commands
    commands=$(examples "$1" sh "${2:-}")
    eval "$commands"
}
