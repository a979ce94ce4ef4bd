#!/bin/bash
# Usage: install-packages.sh STAMP package.json package-lock.json
# Installs what the bundle needs beside the stamp. No package runs a script of its own.
set -euo pipefail
folder=$(dirname "$1")
cp "$2" "$3" "$folder"
(cd "$folder" && npm ci --omit=dev --ignore-scripts --prefer-offline --no-audit --no-fund \
    --no-update-notifier --loglevel=error >/dev/null)
touch "$1"
