#!/usr/bin/env bash
# Compares the public interface with what is stored beside this file, and compiles each header alone
# as C11 and as C++. Usage: abi_test.sh BUILD_FOLDER [--update]
#
# Any difference fails. After one that docs/architecture.md allows, store it with --update.
set -euo pipefail
export LC_ALL=C
build=$1
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
command -v abidiff >/dev/null && [[ $(uname -m) == x86_64 ]] || exit 77
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/include"
cp -r "$root"/{core,sdk}/include/opdock "$build/include/opdock" "$work/include"
cp "$here/surface.c" "$work"

describe_types() (
    cd "$work"
    cc -std=c11 -g -shared -fPIC -Iinclude surface.c -o surface.so
    abidw --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --type-id-style hash \
        --headers-dir include --drop-private-types surface.so
)

# The values of macros and of enumerators, which name the positions of ops' parameters too.
describe_constants() (
    cd "$work"
    {
        sed -n '/^#include/p' surface.c
        echo '#include <stdio.h>'
        echo 'int main(void) {'
        cat include/opdock/*.h | grep -oE '\bOPDOCK_[A-Z0-9_]+\b' | sort -u |
            grep -vE '_(H|DEFAULTS|NAMES)?$|^OPDOCK_(EXPORT|TAKES|ABI_VERSION|WORDS|TYPE_BIT|CONFIG|FLAGS)$' |
            sed 's/.*/printf("& %lld\\n", (long long)(&));/'
        echo '}'
    } | cc -Iinclude -x c - -o constants
    ./constants
)

exports() { nm --dynamic --defined-only --format=just-symbols "$1" | sort; }

if [[ ${2:-} == --update ]]; then
    describe_types >"$here/types.abi"
    describe_constants >"$here/constants.txt"
    exports "$build/lib/libopdock.so" >"$here/exports.txt"
fi

same_types() {
    describe_types >"$work/types.abi"
    abidiff --harmless --no-default-suppression "$here/types.abi" "$work/types.abi"
}
same_types
diff "$here/constants.txt" <(describe_constants)
diff "$here/exports.txt" <(exports "$build/lib/libopdock.so")
for plugin in "$build"/lib/opdock/plugins/*.yaml; do
    diff <(echo opdock_plugin_entry) <(exports "${plugin%/*}/libopdock_$(basename "$plugin" .yaml).so")
done

strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror "-I$work/include")
for header in "$work"/include/opdock/*.h "$work"/include/opdock/sdk/*.h; do
    source="#include <${header#"$work"/include/}>"$'\nint main(void) { return 0; }'
    cc -std=c11 "${strict[@]}" -x c - <<<"$source"
    c++ -std=c++11 "${strict[@]}" -x c++ - <<<"$source"
done

# The guard must see a slot that has moved, deep within a plugin's tables.
sed -i 's/^    uint32_t standby;/    uint64_t standby;/' "$work/include/opdock/plugin.h"
if same_types >/dev/null; then
    echo "abidiff missed a change"
    exit 1
fi
