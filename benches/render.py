"""Turns the files in results/ into the manual's tables, and the README's chart.

`<!-- results: NAME -->` in a page takes that benchmark's tables. `<!-- results: NAME: TITLE; TITLE -->` takes just
those, and then the first form leaves them out.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from harness import RESULTS, Table, ratio
from summary import HEADLINES, Headline

DOCS = Path(__file__).parents[1] / "docs"
SLOT = re.compile(r"(<!-- results: (\w+)(?:: ([^\n]*))? -->\n).*?(<!-- end -->)", re.DOTALL)
# Ratios move this much between runs.
TIE = 1.25

WIDTH, LABEL_WIDTH, ROW_HEIGHT, MARGIN = 860, 440, 24, 34


def load(name: str) -> tuple[str, list[Table]]:
    result = json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))
    return result["setting"], [Table(**table) for table in result["tables"]]


def markdown_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, *rows)]
    lines.insert(1, "|---" * len(columns) + "|")
    return "\n".join(lines)


def markdown(name: str, is_wanted: Callable[[str], bool]) -> str:
    setting, tables = load(name)
    command = "make bench-free-threading" if name == "free_threading" else f"make bench BENCHES={name}"
    blocks = []
    for table in tables:
        if is_wanted(table.title):
            blocks += [f"### {table.title}", table.method, markdown_table(table.columns, table.rows)]
    return "\n\n".join([*blocks, f"`{command}`. {setting}."]) + "\n"


def speed_up(headline: Headline) -> float:
    (table,) = [table for table in load(headline.benchmark)[1] if table.title == headline.table]
    (row,) = [row for row in table.rows if row[0] == headline.row]
    return float(row[table.columns.index(headline.column) if headline.column else -1].replace(",", "").rstrip("x"))


def summary() -> str:
    rows = []
    for headline in HEADLINES:
        value = speed_up(headline)
        verdict = "Gain" if value >= TIE else "Tie" if value > 1 / TIE else "**Loss**"
        anchor = re.sub(r"[^\w -]", "", headline.table).lower().replace(" ", "-")
        rows.append([f"[{headline.job}](#{anchor})", headline.peer, ratio(value), verdict])
    return markdown_table(["Job", "Beside", "Our speed", ""], rows) + "\n"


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
        text(WIDTH // 2, 20, "Times as fast (logarithmic)", "middle"),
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
    pages = {page: page.read_text(encoding="utf-8") for page in DOCS.glob("*.md")}
    slots = [slot for text in pages.values() for slot in SLOT.finditer(text)]
    placed = {(slot[2], title) for slot in slots if slot[3] for title in slot[3].split("; ")}

    def fill(slot: re.Match[str]) -> str:
        opening, name, titles, end = slot.groups()

        def is_wanted(title: str) -> bool:
            return title in titles.split("; ") if titles else (name, title) not in placed

        return opening + (summary() if name == "summary" else markdown(name, is_wanted)) + end

    for page, text in pages.items():
        page.write_text(SLOT.sub(fill, text), encoding="utf-8")
    bars = {f"{each.job}, beside {each.peer}": speed_up(each) for each in HEADLINES if each.is_charted}
    (DOCS / "speed.svg").write_text(chart(bars), encoding="utf-8")


if __name__ == "__main__":
    main()
