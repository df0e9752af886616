"""Draw one run of `sluice bench --json` as a bar chart.

Usage: sluice bench --json --batch balanced | python3 docs/chart.py > docs/chart.svg
"""

import json
import sys
from html import escape
from typing import Any

BARS = [
    ("one_queue", "One queue, no prefetch", "#8c959f"),
    ("streamed", "Streamed", "#0969da"),
    ("transfer_only", "Transfer only", "#c4ccd4"),
    ("compute_only", "Compute only", "#c4ccd4"),
]
WIDTH, LEFT, LONGEST, TOP, ROW = 720, 180, 450, 64, 34


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def chart(run: dict[str, Any]) -> str:
    seconds: dict[str, float] = run["seconds"]
    height = TOP + ROW * len(BARS) + 8
    setting = (
        f"{run['device']}, {run['weight_bytes'] / 1e9:.1f} GB of {run['source']} weights, "
        f"batch {run['batch']}, budget {run['budget_bytes'] >> 20} MiB"
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(12, 24, "Time for one pass (lower is better)", 'font-weight="bold"'),
        text(12, 44, setting, 'fill="#59636e"'),
    ]
    for row, (key, label, colour) in enumerate(BARS):
        top = TOP + row * ROW
        length = LONGEST * seconds[key] / max(seconds.values())
        parts += [
            text(12, top + 17, label),
            f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="24" fill="{colour}"/>',
            text(LEFT + length + 8, top + 17, f"{seconds[key] * 1e3:.0f} ms"),
        ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(json.load(sys.stdin)))
