# shellcheck shell=bash
# Completion for syzencoder and syzencoderd. Commands, flags and choices are read from --help, so
# they are always those of the program at hand. Anything else completes as a file name.

# Prints each flag of a help text on one line with its description.
_syzencoder_flags() {
    awk '
        /^  (-.,|   ) --/ { printf "\n%s", substr($0, 7); next }
        sub(/^        +/, " ") { printf "%s", $0 }
        END { print "" }'
}

# _syzencoder_candidates WORD PREVIOUS PROGRAM [COMMAND]
_syzencoder_candidates() {
    local word=$1 previous=$2 help
    help=$("${@:3}" --help 2>/dev/null)

    if [[ $help == *$'\nCommands:\n'* && $word != -* ]]; then
        sed -n '/^Commands:/,/^$/s/^  \([a-z-]\+\) .*/\1/p' <<<"$help"
    elif [[ $help == *$'\nCommands:\n'* ]]; then
        echo --help --version
    elif [[ $word == -* ]]; then
        _syzencoder_flags <<<"$help" | cut -d ' ' -f 1
    else
        _syzencoder_flags <<<"$help" | awk -v flag="$previous" '
            $1 == flag && sub(/.* One of /, "") { sub(/\.( .*)?$/, ""); gsub(/,| or/, ""); print }'
    fi
}

_syzencoder() {
    local program=("${1/#\~/$HOME}") word=$2 previous=$3

    # Bash takes --flag=value for three words.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $1 == *syzencoderd ]] || ((COMP_CWORD == 1)) || program+=("${COMP_WORDS[1]}")
    mapfile -t COMPREPLY < <(
        compgen -W "$(_syzencoder_candidates "$word" "$previous" "${program[@]}")" -- "$word"
    )
}

complete -o default -F _syzencoder syzencoder syzencoderd
