#!/bin/bash
# device.sh FOLDER ADBD...: Debian's adbd with a /data of its own. Runs in new mount and PID namespaces.
set -euo pipefail
folder=$1
shift
# adbd is a root shell with no authentication, so it must not start where anything else can reach it.
[ "$(ip -o link | cut -d: -f2 | xargs)" = lo ] || { echo "not in a private network namespace" >&2; exit 1; }

root=$folder/root
mkdir -p "$root"
mount -t tmpfs root "$root"
for entry in /*; do
    if [ -L "$entry" ]; then
        cp -P "$entry" "$root/"
    elif [ -d "$entry" ] && [ "$entry" != /data ] && [ "$entry" != /proc ]; then
        mkdir "$root$entry"
        mount --rbind "$entry" "$root$entry"
    fi
done
mkdir "$root/data" "$root/proc"
mount -t proc proc "$root/proc"
mount -t tmpfs -o size=1g data "$root/data"
mkdir -p "$root/data/local/tmp"
PATH=$folder/bin:$PATH exec chroot "$root" "$@"
