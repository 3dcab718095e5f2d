"""Turns the files in results/ into the tables of docs/performance.md and docs/limits.md, and the README's chart."""

import json
import math
import re
from html import escape
from pathlib import Path

from harness import RESULTS, Table, ratio

DOCS = Path(__file__).parents[1] / "docs"
SLOT = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

WIDTH, LABEL_WIDTH, ROW_HEIGHT, MARGIN = 800, 380, 24, 34


def load(name: str) -> tuple[str, list[Table]]:
    result = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))
    return result["setting"], [Table(**table) for table in result["tables"]]


def markdown(name: str) -> str:
    setting, tables = load(name)
    command = "make bench-free-threading" if name == "free_threading" else f"make bench BENCHES={name}"
    blocks = [f"`{command}`. {setting}."]
    for table in tables:
        lines = [f"| {' | '.join(cells)} |" for cells in (table.columns, *table.rows)]
        lines.insert(1, "|---" * len(table.columns) + "|")
        blocks += [f"### {table.title}", table.method, "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"


def chart(ratios: dict[str, float]) -> str:
    """Bars that start at 1x, on a logarithmic scale."""
    low = min(0, math.floor(math.log10(min(ratios.values()))))
    high = max(1, math.ceil(math.log10(max(ratios.values()))))
    bottom = MARGIN + ROW_HEIGHT * len(ratios)

    def x(value: float) -> int:
        return round(LABEL_WIDTH + (WIDTH - LABEL_WIDTH - 60) * (math.log10(value) - low) / (high - low))

    def text(left: int, top: int, words: str, anchor: str) -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(WIDTH // 2, 20, "Speed beside the fastest peer (logarithmic; longer is faster)", "middle"),
    ]
    for tick in (10.0**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{x(tick)} {MARGIN}V{bottom}" stroke="#ccc"/>')
        shapes.append(text(x(tick), bottom + 16, ratio(tick), "middle"))
    for row, (label, value) in enumerate(ratios.items()):
        middle = MARGIN + ROW_HEIGHT * row + ROW_HEIGHT // 2
        shapes.append(text(LABEL_WIDTH - 8, middle + 4, label, "end"))
        shapes.append(f'<path d="M{x(1)} {middle}H{x(value)}" stroke="#2563a8" stroke-width="15"/>')
        shapes.append(text(x(max(value, 1)) + 5, middle + 4, ratio(value), "start"))
    size = f'width="{WIDTH}" height="{bottom + 26}" viewBox="0 0 {WIDTH} {bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#222">'
    return "\n".join([head, *shapes, "</svg>\n"])


def main() -> None:
    ratios: dict[str, float] = {}
    for page in (DOCS / "performance.md", DOCS / "limits.md"):
        text = page.read_text(encoding="utf-8")
        page.write_text(SLOT.sub(lambda slot: slot[1] + markdown(slot[2]) + slot[3], text), encoding="utf-8")
        for slot in SLOT.finditer(text):
            ratios.update(bar for table in load(slot[2])[1] for bar in table.chart.items())
    (DOCS / "speed.svg").write_text(chart(ratios), encoding="utf-8")


if __name__ == "__main__":
    main()
