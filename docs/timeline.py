"""Draw the GPU's queues in a benchmark's trace: one queue, beside two.

sluice bench --source pinned --batch balanced --trace trace.json
python3 docs/timeline.py < trace.json > docs/timeline.svg
"""

import json
import sys
from typing import Any

from chart import BLUE, GREY, WIDTH, text

Event = dict[str, Any]

PANELS = {"one queue": "One queue", "streamed": "Two queues"}
COLOURS = {"upload": BLUE, "matmul": GREY}
WINDOW_MS, TICK_MS = 30, 5
LEFT, RIGHT, ROW = 190, 16, 30
PIXELS_PER_US = (WIDTH - LEFT - RIGHT) / (WINDOW_MS * 1000)


def row(spans: list[Event], start: float, top: int) -> list[str]:
    boxes = []
    for span in spans:
        left = max(span["ts"] - start, 0) * PIXELS_PER_US
        right = min(span["ts"] + span["dur"] - start, WINDOW_MS * 1000) * PIXELS_PER_US
        if right > left:
            boxes.append(
                f'<rect x="{LEFT + left:.1f}" y="{top}" width="{right - left:.1f}" height="24" '
                f'fill="{COLOURS[span["name"]]}" stroke="white" stroke-width="0.4"/>'
            )
    return boxes


def draw(events: list[Event]) -> str:
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = [event for event in events if event.get("cat") == "gpu" and event["name"] in COLOURS]
    parts, top = [], 8
    for region, heading in PANELS.items():
        starts = sorted(e["ts"] for e in events if e["ph"] == "b" and e["name"] == region)
        start, end = starts[len(starts) // 2 :][:2]
        inside = [span for span in spans if span["ts"] + span["dur"] > start and span["ts"] < end]
        title = f"{heading}: {(end - start) / 1000:.0f} ms a pass"
        parts.append(text(12, top + 17, title, 'font-weight="bold"'))
        for queue in sorted({span["tid"] for span in inside}):
            top += ROW
            parts.append(text(12, top + 17, names[queue].partition(": ")[2]))
            parts += row([span for span in inside if span["tid"] == queue], start, top)
        top += ROW + 8
    for tick in range(0, WINDOW_MS, TICK_MS):
        parts.append(text(LEFT + tick * 1000 * PIXELS_PER_US, top + 8, f"{tick} ms"))
    for position, (name, colour) in enumerate(COLOURS.items()):
        parts.append(text(12 + 80 * position, top + 8, f"■ {name}", f'fill="{colour}"'))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top + 20}" '
        'font-family="sans-serif" font-size="14" fill="#1f2328">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.load(sys.stdin)))
