#!/bin/sh
# Starts Prometheus with prometheus.yml and, if DEMUR_API_KEY is set, that key. Arguments are passed to Prometheus.
# Its configuration cannot refer to environment variables, so a copy is extended in a temporary directory.
set -eu
directory=$(mktemp -d)
cp "$(dirname "$0")"/*.yml "$directory"
if [ -n "${DEMUR_API_KEY:-}" ]; then
    printf %s "$DEMUR_API_KEY" > "$directory/api-key"
    echo "    authorization: {credentials_file: api-key}" >> "$directory/prometheus.yml"
fi
exec prometheus --config.file="$directory/prometheus.yml" "$@"
