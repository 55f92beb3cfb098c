#!/usr/bin/env bash
# Installs a build, moves the tree, then builds both examples against it and runs them on a device.
# Usage: examples_test.sh DEVICE BUILD_FOLDER [SANITIZERS]
set -euo pipefail
device=$1 build=$2 sanitizers=${3:-}
examples=$(cd "$(dirname "$0")/../examples" && pwd)
unset "${!OPDOCK_@}"
listing=$("$build/bin/opdock" list)
[[ $device == cpu || $listing == *" $device:0 "* ]] || exit 77

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cmake --install "$build" --prefix "$work/first" >/dev/null
mv first moved
opdock=$work/moved/bin/opdock

options=("-DCMAKE_PREFIX_PATH=$work/moved")
if [[ $sanitizers ]]; then
    options+=("-DCMAKE_C_FLAGS=-fsanitize=$sanitizers" -DCMAKE_CUDA_COMPILER=)
fi
for example in host vendor; do
    cmake -S "$examples/$example" -B $example "${options[@]}" >/dev/null
    cmake --build $example
done

# expect PATTERN COMMAND...: the command succeeds, and prints a line that matches.
expect() {
    local output
    output=$("${@:2}")
    grep -qE -- "$1" <<<"$output" || { printf 'no "%s" in:\n%s\n' "$1" "$output"; exit 1; }
}

if readelf -d host/host | grep -E 'NEEDED.*(opdock|yaml|cuda|OpenCL|gomp)'; then
    echo "the host links more than libdl"
    exit 1
fi
numbers='2 3 4 5\* 3 4 5\* 6\*$'
expect "by $device/[a-z0-9]+: $numbers" host/host moved/lib/libopdock.so.0 "$device"

export OPDOCK_PLUGIN_PATH=$work/vendor
if [[ $device != xpu ]]; then # for which the vendor has nothing
    expect ' [1-9][0-9]* passed, [0-9]+ declined, 0 failed' "$opdock" check --device "$device" --plugin acme
fi
if [[ $device == cuda ]]; then
    expect "by acme/fast: $numbers" host/host moved/lib/libopdock.so.0 cuda
elif [[ $device == cpu ]]; then
    expect '"chosen": "acme/fast"' "$opdock" explain --json lt 'f32[64]' 'f32[64]'
    expect '"chosen": "cpu/' "$opdock" explain --json lt 'f16[64]' 'f16[64]'
    expect 'acme.tile +4096 +manifest' "$opdock" explain acme.gelu 'f32[64]'
    expect 'acme.gelu +acme/fast +6 passed' "$opdock" check acme.gelu
    expect 'reference/plain +6 passed' "$opdock" check --device cpu --impl reference acme.gelu
fi

# A host may also link the library, found through pkg-config.
cat >linked.c <<'C'
#include <opdock/opdock.h>
#include <stdio.h>
int main(void) { return puts(opdock_version()) < 0; }
C
read -ra flags < <(PKG_CONFIG_PATH=moved/lib/pkgconfig pkg-config --cflags --libs opdock)
cc linked.c "${flags[@]}" ${sanitizers:+"-fsanitize=$sanitizers"} -o linked
expect '^[0-9]+\.[0-9]+\.[0-9]+$' env LD_LIBRARY_PATH="moved/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ./linked
