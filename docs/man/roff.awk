# Turns our programs' own descriptions into roff. `part` says which one comes in:
#   command   syzencoder COMMAND --help
#   flags     syzencoderd --help
#   keys      syzencoderd --print-config

function escape(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    sub(/^ +/, "", text)
    return (text ~ /^\./ ? "\\&" : "") text
}

function entry(name, value) {
    print ".TP"
    print "\\fB" escape(name) "\\fR" (value == "" ? "" : " \\fI" escape(value) "\\fR")
}

part == "keys" {
    if (sub(/^### /, "")) {
        print ".SS " $0
    } else if (sub(/^# /, "")) {
        description = description escape($0) "\n"
    } else if (sub(/^#/, "")) {
        entry($1 " =", substr($0, index($0, "=") + 1))
        printf "%s", description
    } else {
        description = ""
    }
    next
}

part == "command" && sub(/^Usage: /, "") {
    print ".SS " escape($0)
    next
}

/^$/ {
    starts_paragraph = 1
    next
}

/^[A-Z][A-Za-z ]*:$/ && starts_paragraph {
    in_flags = 1
    sub(/:$/, "")
    print (part == "command" ? ".PP\n.I " : ".SS ") $0
    next
}

# A flag, perhaps the name of its value, and perhaps the start of its description.
in_flags && match($0, /^  (-.,|   ) --[^ ]+( [^ ]+)?/) {
    description = substr($0, RLENGTH + 1)
    $0 = substr($0, 1, RLENGTH)
    if ($NF ~ /^--/)
        entry($0, "")
    else
        entry(substr($0, 1, length - length($NF) - 1), $NF)
    if (description != "")
        print escape(description)
    starts_paragraph = 0
    next
}

in_flags || part == "command" {
    if (starts_paragraph)
        print ".PP"
    starts_paragraph = 0
    print escape($0)
}
