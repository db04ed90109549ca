# Shell functions that take programs from Debian's packages without root and without installing them.

# private_apt FOLDER ARGUMENT...: apt-get with package lists and a cache of its own.
private_apt() {
    state=$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial" &&
        apt-get -qq -o Dir::State::lists="$state/lists" -o Dir::Cache="$state" -o Dir::Cache::archives="$state/archives" \
            -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none "$@"
}

# unpack_packages FOLDER PACKAGE...: unpacks the packages, with those that they need and this machine lacks, and puts
# a launcher for each program in FOLDER/bin.
unpack_packages() {
    folder=$1
    shift
    private_apt "$folder/apt" update &&
        private_apt "$folder/apt" install --download-only --reinstall --no-install-recommends "$@" || return
    for package in "$folder"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$folder/root" || return
    done
    rm -r "$folder/apt"

    libraries=$(find "$folder/root" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:)
    mkdir -p "$folder/bin"
    for program in "$folder"/root/usr/bin/* "$folder"/root/usr/sbin/*; do
        [ -x "$program" ] || continue
        launcher=$folder/bin/${program##*/}
        printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$@"\n' "$libraries" "$program" >"$launcher"
        chmod +x "$launcher"
    done
}

# get_nats_server FOLDER: unless the one on PATH is 2.10.27 or later, puts Debian 13's into FOLDER/bin, which must
# come first on PATH.
get_nats_server() {
    found=$(nats-server --version 2>/dev/null | grep -oE '[0-9]+(\.[0-9]+)+' || true)
    if printf '2.10.27\n%s\n' "$found" | sort --version-sort --check=quiet; then return; fi
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m 1 '/debian/$')}
    work=$1/nats
    mkdir -p "$work/none" "$1/bin"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
    sources="-o Dir::Etc::sourcelist=$work/sources.list -o Dir::Etc::sourceparts=$work/none"
    # shellcheck disable=SC2086
    private_apt "$work" $sources update &&
        (cd "$work" && private_apt "$work" $sources download nats-server) &&
        dpkg-deb --extract "$work"/nats-server_*.deb "$work/root" &&
        install "$work/root/usr/sbin/nats-server" "$1/bin/" &&
        rm -r "$work"
}
