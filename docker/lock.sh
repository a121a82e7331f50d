#!/bin/sh
# Pins the images' dependencies, with uv. Arguments go to `uv pip compile`: --upgrade moves the pins.
set -eu
cd "$(dirname "$0")"
compile() {
    uv pip compile --quiet --no-header --no-annotate --python-version 3.13 --python-platform x86_64-manylinux_2_34 \
        ../pyproject.toml --extra distributed "$@"
}
compile --output-file requirements-cpu.txt "$@"

# The GPU pins are resolved together with RAPIDS. What the base image brings is then left out.
together=$(mktemp)
trap 'rm "$together" "$together.own"' EXIT
[ ! -f requirements-gpu.txt ] || cp requirements-gpu.txt "$together"
printf 'cuml-cu13==26.10.*\ndask-cuda==26.10.*\n' | compile - --extra torch --extra rapids --output-file "$together" "$@"
compile --extra torch --constraints "$together" --output-file "$together.own"
grep -viEf from-rapids.txt "$together.own" > requirements-gpu.txt
