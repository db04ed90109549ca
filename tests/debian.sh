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
