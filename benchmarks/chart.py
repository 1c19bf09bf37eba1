"""The drain rates as an SVG bar chart, on one scale, for light and dark pages."""

from statistics import median

from benchmarks.report import number

WIDTH, LEFT, LONGEST, ROW = 720, 200, 440, 26
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2933; dominant-baseline: central }
.page { fill: #ffffff } .peer { fill: #b4bdc7 } .ours { fill: #0f766e }
.strong { font-weight: 600 } .title { font-size: 17px; font-weight: 600 } .quiet { fill: #616e7c }
@media (prefers-color-scheme: dark) {
  text { fill: #e4e7eb } .quiet { fill: #9aa5b1 }
  .page { fill: #0d1117 } .peer { fill: #52606d } .ours { fill: #2dd4bf }
}"""


def text(x, y, words, style="", anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{words}</text>'


def bars(figures):
    """Each contestant's best rate for a small dict."""
    rates = {}
    for label, figure in figures.items():
        if label.endswith(", dict"):
            name = label.split()[0].rstrip(",")
            rates[name] = max(rates.get(name, 0), median(figure["values"]))
    return rates


def draw(stores):
    rates = {store: bars(figures) for store, figures in stores.items()}
    fastest = max(rate for group in rates.values() for rate in group.values())
    title = "Small jobs drained a second by one worker"
    parts = [text(20, 28, title, "title"), text(20, 52, "Medians; longer is better", "quiet")]
    y = 90
    for store, group in rates.items():
        parts.append(text(20, y, store, "quiet"))
        for label in sorted(group, key=group.get, reverse=True):
            length = LONGEST * group[label] / fastest
            bar, style = ("ours", "strong") if label == "Treadle" else ("peer", "")
            parts += [
                text(LEFT - 10, y, label, style, "end"),
                f'<rect x="{LEFT}" y="{y - 9}" width="{length:.1f}" height="18" rx="2" '
                f'class="{bar}"/>',
                text(LEFT + length + 8, y, number(group[label]), style),
            ]
            y += ROW
        y += 16
    size = f'width="{WIDTH}" height="{y - 16}"'
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {y - 16}">',
        f"<title>{title}</title><style>{STYLE}</style>",
        f'<rect {size} rx="8" class="page"/>', *parts, "</svg>\n",
    ])  # fmt: skip
