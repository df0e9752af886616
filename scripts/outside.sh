# A place outside the checkout, in which Sluice is installed as a user would. Sourced by ./dev.
# shellcheck shell=bash

# Moves to the new folder $outside, which has the working tree as the repository $sluice_source.
leave_checkout() {
    share_outside_target
    outside=$(mktemp -d --tmpdir sluice-outside-XXXXXXXX)
    trap remove_outside EXIT
    # Cargo names its copy of a repository after the folder.
    sluice_source=$outside/${outside##*/}
    commit_working_tree
    cd "$outside" || exit
}

# All routes share one folder that starts as a copy, so that glslang is not compiled again.
share_outside_target() {
    local shared=$target/outside
    # One stage at a time has the folder, until it ends.
    mkdir -p "$shared"
    exec 7>"$shared/lock"
    flock 7
    if [[ ! -d $shared/release ]]; then
        build_release
        rm -rf "$shared/partial"
        flock "$release/.cargo-lock" cp -a --reflink=auto "$release" "$shared/partial"
        mv "$shared/partial" "$shared/release"
    fi
    export CARGO_TARGET_DIR=$shared
}

# For builds that test a way to install, and not the code: from here on, cargo leaves Sluice's own
# packages unoptimised, which is several times quicker. The dependencies stay as they are built.
stop_optimising() {
    mkdir -p "$outside/.cargo" "$outside/tmp"
    printf '[profile.release.package.%s]\nopt-level = 0\n' sluice-{vk,cli,llama} >"$outside/.cargo/config.toml"
    # Cargo looks for that file above the source, which pip puts in a temporary folder.
    export TMPDIR=$outside/tmp
}

remove_outside() {
    rm -rf "$outside" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${outside##*/}"-*
}

commit_working_tree() {
    git init -q -b main "$sluice_source"
    # A tracked file may have been deleted. With new times, cargo cannot take an old build for this one.
    tracked | tar -c --null --ignore-failed-read -T - | tar -x --touch -C "$sluice_source"
    git -C "$sluice_source" add --force .
    git -C "$sluice_source" -c user.name=test -c user.email= -c commit.gpgsign=false \
        commit -q --no-verify -m 'Copy the working tree'
}

expect_untouched() {
    local changes
    changes=$(git -C "$1" status --porcelain --ignored)
    [[ -z $changes ]] || die "the build wrote into its source tree: $changes"
}
