#!/bin/sh
# The sandbox's side of a project. It runs as root, in the project's directory, with a verb as its
# first argument. Nothing that it answers is trusted.
#
# The project's .git belongs to whoever works there. Trees of the raw files are kept in a second
# repository, so that they outlast a reset, a gc or the removal of .git.
set -eu
own=/var/lib/space-project
top=$PWD

raw() { git --git-dir="$own" --work-tree="$top" -c core.quotePath=false "$@"; }
real() { git --git-dir="$top/.git" --work-tree="$top" -c core.quotePath=false "$@"; }
die() {
    echo "$*" >&2
    exit 1
}
refs() { real for-each-ref && real rev-parse HEAD; }

setup() {
    top=$1 upload=$2 format=$3 base=$4 staged=$5
    command -v git >/dev/null || die "the template has no git"
    [ -z "$(ls -A "$top" 2>/dev/null)" ] || die "$top exists in the template already"
    owner=$(stat -c %u:%g "$upload")
    rm -rf "$own"
    mkdir -p "$top"
    cd "$top"
    mv "$upload" .git
    git init -q --bare --template= --object-format="$format" "$own"
    ln .git/objects/pack/* "$own/objects/pack" 2>/dev/null || cp .git/objects/pack/* "$own/objects/pack"
    [ ! -f .git/shallow ] || cp .git/shallow "$own"
    mkdir "$own/info"
    mv .git/info/attributes "$own/info"
    ln -s "$top/.git/info/exclude" "$own/info/exclude"
    raw read-tree --reset -u "$base"
    real read-tree "$staged"
    # These are here as the user's filter left them, which is not how they may be committed.
    real ls-files -z -- . ':(exclude,attr:!filter)' | real update-index -z --assume-unchanged --stdin
    refs >"$own/first-refs" 2>&1 || true
    # Changing the owner changes each file's ctime, so the index is brought up to date after it.
    chown -Rh "$owner" "$top"
    raw update-index -q --refresh
    git config --system --add safe.directory "$top" || true
}

# Sets `tree` to the files as they are now. Those of the tree $1 count even if they are ignored.
snapshot() {
    raw cat-file -e "$1" || die "the sandbox has lost what was last applied, as in a rollback; try --all"
    export GIT_INDEX_FILE="$own/index.$$"
    trap 'rm -f "$own/index.$$"' EXIT
    cp -p "$own/index" "$GIT_INDEX_FILE"
    raw read-tree --reset "$1"
    raw add -u
    # git looks inside a nested repository only if the index has a file there.
    empty=$(raw hash-object -w --stdin </dev/null)
    depth=0
    while raw ls-files -o --exclude-standard >"$own/new.$$" && grep -q '/"*$' "$own/new.$$"; do
        [ $((depth += 1)) -le 16 ] || die "git cannot read $(grep '/"*$' "$own/new.$$" | head -n 1)"
        sed -n "s|^\(.*/\)\(\"*\)\$|100644 $empty\t\1.space-placeholder\2|p" "$own/new.$$" |
            raw update-index --index-info
    done
    raw update-index --add --remove --replace --stdin <"$own/new.$$"
    rm "$own/new.$$"
    [ "$depth" = 0 ] || raw add -u
    # What was added with `git add -f`.
    GIT_INDEX_FILE=$top/.git/index real ls-files -z -c -i --exclude-standard 2>/dev/null |
        raw update-index -z --add --remove --replace --stdin
    tree=$(raw write-tree)
    mv "$GIT_INDEX_FILE" "$own/index"
}

status() {
    snapshot "$1"
    if [ "$tree" = "$1" ] && [ "$(refs 2>&1)" = "$(cat "$own/first-refs")" ]; then
        echo same
    fi
}

# Prints the id $1, and then a pack of $1 and $2 without what the commit $3 has.
send() {
    echo "$1"
    {
        printf '%s\n' "$1" "$2"
        [ -z "$3" ] || printf '^%s\n' "$3" "$3^{tree}"
    } | raw pack-objects -q --revs --stdout --delta-base-offset
}

files() {
    snapshot "$1"
    send "$tree" "$1" "$2"
}

# For the web console, which has no copy of the repository to compare with.
patch() {
    snapshot "$1"
    raw diff-tree -r --patch --find-renames --ignore-submodules "$1" "$tree"
}

commits() {
    snapshot "$1"
    [ -d .git ] || die "the sandbox has removed .git; apply without --branch"
    [ ! -f .git/index ] || cp -p .git/index "$GIT_INDEX_FILE"
    export GIT_OBJECT_DIRECTORY="$own/objects" GIT_ALTERNATE_OBJECT_DIRECTORIES="\"$top/.git/objects\""
    real add -A
    lost=$(
        raw diff-tree -r --name-only "$1" "$tree" | real check-attr --stdin filter |
            sed -n '/: filter: unspecified$/d; /: filter: unset$/d; s/: filter: [^ ]*$//p'
        real ls-files -s | grep '^160000 ' | cut -f 2 | while IFS= read -r module; do
            raw diff-tree -r --name-only "$1" "$tree" -- "$module"
        done
    )
    [ -z "$lost" ] || die "$(echo "$lost" | head -n 1) is in a submodule or needs a filter such as" \
        "LFS, so a commit cannot hold its change; apply without --branch"
    work=$(real write-tree)
    commit=$(real rev-parse -q --verify HEAD) || true
    if [ -z "$commit" ] || [ "$work" != "$(real rev-parse "$commit^{tree}")" ]; then
        commit=$(real -c user.name="$(real config user.name || echo space)" \
            -c user.email="$(real config user.email || echo space@localhost)" \
            commit-tree ${commit:+-p "$commit"} -m "Add the uncommitted work of a sandbox" "$work")
    fi
    send "$commit" "$commit" "$2"
}

"$@"
