"""Draw a benchmark's JSON as a bar chart.

sluice bench --json --batch balanced | python3 docs/chart.py > docs/chart.svg
./dev bench generation | python3 docs/chart.py > docs/generation.svg
"""

import json
import sys
from html import escape
from typing import Any, NamedTuple

BLUE, GREY, PALE = "#0969da", "#8c959f", "#c4ccd4"
PASSES = [
    ("one_queue", "One queue, no prefetch", GREY),
    ("streamed", "Streamed", BLUE),
    ("transfer_only", "Transfer only", PALE),
    ("compute_only", "Compute only", PALE),
]
SIDES = [
    ("Sluice", "Sluice", BLUE),
    ("llama.cpp's cache", "llama.cpp, best settings", GREY),
    ("llama.cpp's default", "llama.cpp, default", GREY),
]
WIDTH, LEFT, LONGEST, TOP, ROW = 720, 200, 440, 60, 30


class Row(NamedTuple):
    """A bar, or a heading if it has no colour."""

    label: str
    value: float = 0
    colour: str = ""


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def chart(title: str, setting: str, unit: str, rows: list[Row]) -> str:
    height = TOP + ROW * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(12, 24, title, 'font-weight="bold"'),
        text(12, 44, setting, 'fill="#59636e"'),
    ]
    for position, (label, value, colour) in enumerate(rows):
        top = TOP + position * ROW
        length = LONGEST * value / max(row.value for row in rows)
        parts.append(text(12, top + 17, label, "" if colour else 'font-weight="bold"'))
        if colour:
            parts += [
                f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="24" fill="{colour}"/>',
                text(LEFT + length + 8, top + 17, f"{value:,.0f}{unit}"),
            ]
    return "\n".join([*parts, "</svg>"])


def stream_chart(run: dict[str, Any]) -> str:
    setting = (
        f"{run['device']}, {run['weight_bytes'] / 1e9:.1f} GB of {run['source']} weights, "
        f"batch {run['batch']}, budget {run['budget_bytes'] >> 20} MiB"
    )
    rows = [Row(label, run["seconds"][key] * 1e3, colour) for key, label, colour in PASSES]
    return chart("Time for one pass (lower is better)", setting, " ms", rows)


def generation_chart(results: list[dict[str, Any]]) -> str:
    resident, *others = results
    # Sluice's mapped row, which needs no flag, comes after its pinned one and takes its place.
    rates = {(it["share"], it["side"]): it["generation"] for it in others}
    rows = [Row("All on the GPU", resident["generation"], PALE)]
    for share in sorted({it["share"] for it in others}, reverse=True):
        rows.append(Row(f"{share}% of the experts on the GPU"))
        rows += [
            Row(label, rates[share, side], colour)
            for side, label, colour in SIDES
            if (share, side) in rates
        ]
    setting = f"{resident['device']}, llama.cpp v0.9.0, a 20 GB expert model"
    return chart("Generated tokens a second (higher is better)", setting, "", rows)


if __name__ == "__main__":
    run = json.load(sys.stdin)
    print(generation_chart(run["generation"]) if "generation" in run else stream_chart(run))
