# A node's side of `gpud fleet install` and of `gpud cloud-init`. It runs as root, before gpud is there.
set -eu
export LC_ALL=C PATH="$PATH:/usr/sbin:/sbin"
umask 022
program=/opt/gpud/bin/gpud
cache=/var/cache/gpud-reconcile
state=/var/lib/gpud-reconcile
unit=/etc/systemd/system/gpud-reconcile.service

# The values are names and versions, so dropping every other character is all the quoting there is.
answer() {
    printf '{\n"format": 1'
    for pair in "node=$(uname -n | cut -d. -f1 | tr A-Z a-z)" "$@"; do
        printf ', "%s": "%s"' "${pair%%=*}" "$(printf %s "${pair#*=}" | tr -cd 'A-Za-z0-9 ._:+~/-')"
    done
    printf '\n}\n'
}

fail() {
    echo "$1" >&2
    exit 1
}

version_of() {
    dpkg-query -W -f '${db:Status-Status} ${Version}' "$1" 2>/dev/null | sed -n 's/^installed //p'
}

survey() {
    service=none
    [ ! -e "$unit" ] || service=installed
    for mark in awaits-refresh awaits-file; do
        [ $service = none ] || [ ! -e "$state/$mark" ] || service=$mark
    done
    answer "architecture=$(dpkg --print-architecture 2>/dev/null)" "python=$(version_of python3)" \
        "package=$(version_of gpud-reconcile)" "service=$service" \
        "program=$("$program" --version 2>/dev/null </dev/null | tail -n 1)"
}

# CHECKSUM NUMBER: takes one piece of the package from standard input.
receive() {
    [ "$2" != 0 ] || rm -rf "$cache"
    mkdir -p "$cache"
    cat >>"$cache/$1.deb"
    answer
}

# CHECKSUM URL. Python is there for cloud-init's sake, where curl and wget may not be.
download() {
    mkdir -p "$cache"
    for pause in 5 10 30 60 none; do
        ! python3 -I -c '
import shutil, sys, urllib.request
try:
    with urllib.request.urlopen(sys.argv[1], timeout=60) as answer:
        shutil.copyfileobj(answer, sys.stdout.buffer)
except OSError as error:
    sys.exit(str(error))' "$2" >"$cache/$1.deb" || return 0
        [ $pause != none ] || fail "cannot download $2"
        sleep $pause
    done
}

# CHECKSUM [VERSION]: the version is the one that the node had when the plan was shown.
put_in() {
    trap 'rm -rf "$cache"' EXIT
    # dpkg that is cut short leaves apt unusable, so a dropped connection must not end it.
    trap '' HUP PIPE
    arrived=$(sha256sum <"$cache/$1.deb" | cut -d ' ' -f 1)
    [ "$arrived" = "$1" ] || fail "the package arrived with the checksum $arrived, not $1"
    # apt would run hooks such as needrestart's. dpkg does not wait for its lock by itself.
    for _ in $(seq 120); do
        now=$(version_of gpud-reconcile)
        [ "${2-$now}" = "$now" ] || fail "its package has changed since the plan, to ${now:-none}"
        [ ! -e "$unit" ] || install -D -m 644 /dev/null "$state/awaits-refresh"
        ! said=$(dpkg --install "$cache/$1.deb" 2>&1 </dev/null) || return 0
        case $said in
        *"locked by another process"*) sleep 5 ;;
        *) break ;;
        esac
    done
    fail "$said"
}
