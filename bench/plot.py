"""Draws a bar for each median, with a whisker to the 90th percentile."""

from html import escape

from rig import median, p90

LABEL_WIDTH, BARS_WIDTH, ROW_HEIGHT, TOP = 230, 440, 30, 40
OURS, THEIRS = "#2f6fde", "#9aa3af"


def bar_chart(title: str, rows: dict[str, list[float]]) -> str:
    scale = BARS_WIDTH / max(map(p90, rows.values()))
    width, height = LABEL_WIDTH + BARS_WIDTH + 90, TOP + ROW_HEIGHT * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2933">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (name, values) in enumerate(sorted(rows.items(), key=lambda row: median(row[1]))):
        y = TOP + index * ROW_HEIGHT
        bar, whisker = median(values) * scale, p90(values) * scale
        end = LABEL_WIDTH + whisker
        colour = OURS if name.startswith("space") else THEIRS
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{bar:.1f}" height="20" fill="{colour}"/>',
            f'<path d="M{LABEL_WIDTH + bar:.1f} {y + 10}H{end:.1f}m0 -5v10" stroke="#1f2933"/>',
            f'<text x="{end + 6:.1f}" y="{y + 15}">{median(values):.1f} ms</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
