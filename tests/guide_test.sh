#!/usr/bin/env bash
# Follows docs/guide.md in an empty folder: writes each block that names a file, and runs each block
# of shell. Every line of a `console` block must then have been printed.
# Usage: guide_test.sh BUILD_FOLDER [SANITIZERS]
set -euo pipefail
build=$1 sanitizers=${2:-}
guide=$(cd "$(dirname "$0")/../docs" && pwd)/guide.md
unset "${!OPDOCK_@}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PREFIX=$work/prefix OCL_ICD_VENDORS=$work/none
export CFLAGS="-Wall -Wextra -Werror ${sanitizers:+-fsanitize=$sanitizers}"
cmake --install "$build" --prefix "$PREFIX" >/dev/null
cd "$work"

awk '
    /^```$/ { if (ending) print ending; inside = 0; ending = ""; next }
    inside { print }
    /^```sh$/ { inside = 1 }
    /^```[a-z]+ title=/ { inside = 1; ending = "END"; print "cat >" substr($2, 7) " <<\\END" }
    /^```console$/ { inside = 1; ending = "END"; print "cat >>\"$PREFIX/expected\" <<\\END" }
' "$guide" >steps.sh
bash -euo pipefail steps.sh | tee printed
[[ -s $PREFIX/expected ]]
if grep -vxFf printed "$PREFIX/expected"; then
    echo "The guide shows those lines, which were not printed"
    exit 1
fi
