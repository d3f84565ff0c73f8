# Sourced by android.sh and swift.sh: a Debian 13 folder for the packages that Debian 12 lacks.
export DEBIAN_FRONTEND=noninteractive
rigs=${MOBILEPACK_RIGS:-/var/cache/mobilepack-rigs}
trixie=$rigs/trixie

missing() { # ROOT PACKAGE...
    local root=$1 status
    shift
    status=$(dpkg-query --admindir="${root%/}/var/lib/dpkg" -W -f '${db:Status-Status}\n' "$@" 2>&1) || return 0
    grep -qvx installed <<<"$status"
}

install_here() {
    if missing / "$@"; then
        apt-get update -qq
        apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "$@"
    fi
}

install_in_trixie() {
    if [ ! -e "$trixie/.complete" ]; then
        install_here debootstrap debian-archive-keyring
        apt-get update -qq
        local mirror
        # shellcheck disable=SC2016  # apt expands it
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
        rm -rf "${trixie:?}"
        mkdir -p "$rigs"
        debootstrap --variant=minbase trixie "$trixie" "$mirror" >"$rigs/debootstrap.log"
        # Installing a package must start no service: adbd is a root shell with no password.
        printf '#!/bin/sh\nexit 101\n' >"$trixie/usr/sbin/policy-rc.d"
        chmod +x "$trixie/usr/sbin/policy-rc.d"
        touch "$trixie/.complete"
    fi
    if missing "$trixie" "$@"; then
        cp -L /etc/resolv.conf /etc/hosts "$trixie/etc/"
        chroot "$trixie" apt-get update -qq
        chroot "$trixie" apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "$@"
    fi
}
