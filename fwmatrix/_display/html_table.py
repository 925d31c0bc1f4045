"""The table that a notebook shows."""

from fwmatrix._display.excerpt import is_small
from fwmatrix._display.table import Table, tabulate
from fwmatrix._matrix.matrix import Matrix

# No colour is set, so the page's theme holds. The cells are padded to put their points in line.
TABLE_STYLE = "margin:0;width:auto;font-family:monospace;text-align:right"
BOX_STYLE = (
    "display:flex;flex-wrap:wrap;align-items:flex-start;gap:0.5em 2em;max-height:40em;overflow:auto"
)


def repr_html(self: Matrix) -> str:
    """The table that a notebook shows, with only the ends of each axis if the Matrix is large."""
    values = self._shown()
    return to_html(tabulate(values, None if is_small(values) else (2, 5, 4)))


def to_html(table: Table) -> str:
    from html import escape

    def cells(tag: str, texts: list[str], style: str = "white-space:pre") -> str:
        return "".join(f'<{tag} style="{style}">{escape(text)}</{tag}>' for text in texts)

    def line(name: str, rest: str) -> str:
        return f"<tr>{cells('th', [name]) if any(table.row_names) else ''}{rest}</tr>"

    parts = []
    for heading, rows in table.sheets:
        sheet = f"<div>{escape(heading)}</div>" if heading else ""
        if rows is not None:
            head = line("", cells("th", table.col_names, "white-space:pre;text-align:center"))
            body = "\n".join(map(line, table.row_names, (cells("td", row) for row in rows)))
            sheet += f'<table style="{TABLE_STYLE}"><thead>{head}</thead>'
            sheet += f"<tbody>{body}</tbody></table>"
        parts.append(f"<div>{sheet}</div>")
    # The classes keep MathJax 2 and 3 from typesetting what stands between dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f'<div style="opacity:0.75">{escape(table.caption)}</div>'
        f'<div style="{BOX_STYLE}">{"".join(parts)}</div></div>'
    )
