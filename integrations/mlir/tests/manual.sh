#!/usr/bin/env bash
# Runs the manual's matmul with the manual's own command. Usage: manual.sh BUILD_FOLDER
set -euo pipefail

build=$(realpath "$1")
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."

# Prints the first code block under the heading $1.
code_block() {
    awk -v heading="## $1" '$0 == heading { found = 1 }
        found && /^```/ { if (inside++) exit; next }
        inside' docs/mlir.md
}

code_block 'A benchmark' | diff - integrations/mlir/examples/matmul.mlir
output=$(build=$build bash -euo pipefail -c "$(code_block 'Running it')")
echo "$output"

# No core does the matmul's 2 million multiply-adds in a microsecond.
awk '/^(plain|transposed): .* for one call$/ { right++ }
    /^transposed against plain$/ { right++ }
    /^  duration_time .* to .*(faster|slower|no difference)$/ { right++ }
    END { exit !(right == 4 && /^[0-9]/ && $1 > 1e-6 && $1 < 10) }' <<<"$output" || {
    echo "expected two tables, their comparison, and a time" >&2
    exit 1
}
