# Usage: awk -f scripts/layers.awk docs/internals/architecture.md FILE...
# Holds the includes of files under src/ and include/ to the table of layers in the first file.

BEGIN {
    # The libraries that are kept to some folders: each as the table names it, and its headers.
    headers["libsystemd"] = "^systemd/"
    headers["libcurl"] = "^curl/"
    headers["libmicrohttpd"] = "^microhttpd"
    headers["nghttp2"] = "^nghttp2/"
    headers["protobuf-c"] = "(^protobuf-c/|[.]pb-c[.]h$)"
    headers["oneDNN"] = "^(dnnl|oneapi/)"
    headers["intrinsics"] = "(intrin|^arm_neon|^arm_sve)[.]h$"
    headers["PCRE2"] = "^pcre2"
    headers["zlib"] = "^(zlib|zconf)[.]h$"
    headers["libarchive"] = "^archive(_entry)?[.]h$"
    headers["yajl"] = "^yajl/"
    headers["xxHash"] = "^xxhash[.]h$"
    headers["libcsv"] = "^csv[.]h$"
    headers["SQLite"] = "^sqlite3[.]h$"
    headers["inih"] = "^ini[.]h$"
}

function complain(problem) {
    print FILENAME ":" FNR ": " problem > "/dev/stderr"
    status = 1
}

function read_row(    cells, names, i) {
    split($0, cells, "|")
    gsub(/[ `\/]/, "", cells[3])
    for (i = split(cells[3], names, ","); i > 0; i--) {
        row[names[i]] = cells[2] + 0
        libraries[names[i]] = cells[5]
    }
}

# "LIBRARY for `NAME`" in the table gives it to NAME.c alone.
function may_use(library) {
    if (index(libraries[folder], library " for "))
        return index(libraries[folder], library " for `" stem "`")
    return index(libraries[folder], library)
}

function check(header,    parts, library) {
    split(header, parts, "/")
    if (header ~ /(^|\/)[.][.]\//)
        complain(header " leaves its folder by ../")
    else if (parts[1] == "src" && parts[2] != folder)
        complain(header " is private to " parts[2] "/")
    else if (parts[1] == "syzencoder" && parts[2] != folder &&
             !(parts[2] in row && row[parts[2]] < row[folder]))
        complain(header " is not in a row below " folder "/")
    for (library in headers) {
        if (header ~ headers[library] && !may_use(library))
            complain(ARGV[1] " does not give " library " to this file")
    }
}

FILENAME == ARGV[1] {
    if (/^[|] [0-9]+ [|] `/)
        read_row()
    next
}

FNR == 1 {
    depth = split(FILENAME, path, "/")
    folder = path[1] == "include" ? path[3] : path[2]
    stem = path[depth]
    sub(/[.].*/, "", stem)
    if (!(folder in row))
        complain(ARGV[1] " gives " folder "/ no row")
}

/^[ \t]*#[ \t]*include/ && folder in row {
    split($0, quoted, /["<>]/)
    check(quoted[2])
}

# The device interface hides the CPU's threads from everything that runs a model.
/compute_context/ && folder != "kernels" && folder != "encoder" {
    complain("only kernels/ and encoder/ may name a compute context")
}

# Any front end can use the service, so it knows none's format. Lower headers bring in jansson, so
# this looks for its names too.
folder == "service" && /syzencoder\/http\/|json[.]h|jansson|json_t[^a-z_]|json_[a-z_]+[(]/ {
    complain("service/ may use neither JSON nor HTTP")
}

END { exit status }
