#!/bin/bash
# Usage: install-packages.sh STAMP package.json package-lock.json
# Installs what the bundle needs beside the stamp. No package runs a script of its own.
set -euo pipefail
folder=$(dirname "$1")
cp "$2" "$3" "$folder"
# Ubuntu 22.04's Node runs esbuild, but its npm would leave the program out for Node's age.
export npm_config_node_version=18.0.0
(cd "$folder" && npm ci --omit=dev --ignore-scripts --prefer-offline --no-audit --no-fund \
    --no-update-notifier --loglevel=error >/dev/null)
touch "$1"
