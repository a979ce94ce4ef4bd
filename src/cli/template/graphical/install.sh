#!/bin/sh
# Usage: install.sh browser|desktop. A base that has it all already needs no network.
set -eu

packages="chromium fontconfig fonts-liberation fonts-noto-color-emoji"
if [ "$1" = desktop ]; then
    packages="$packages openbox scrot tigervnc-standalone-server tint2 websockify xdotool xterm"
fi

# shellcheck disable=SC2086 # a list
if ! dpkg-query --show --showformat='${db:Status-Status}\n' $packages 2>&1 | grep -qvx installed &&
    { [ "$1" = browser ] || [ -d /usr/share/novnc ]; }; then
    exit
fi

apt-get update -o Acquire::Languages=none
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
    -o Dpkg::Options::=--force-unsafe-io $packages
if [ "$1" = desktop ]; then
    # Only its pages are needed. The package depends on Node and on parts of OpenStack.
    cd /var/cache/apt/archives/partial
    apt-get download novnc
    dpkg-deb --extract novnc_*.deb novnc
    cp -r novnc/usr/share/novnc /usr/share
fi
# An image keeps only whole seconds, and with other times each sandbox would scan the fonts anew.
find /usr/share/fonts /usr/local/share/fonts -type d -exec touch -d 2020-01-01 {} +
fc-cache --force --system-only
rm -rf /var/lib/apt/lists/* /var/cache/apt/*
