"""A notebook shows a report in a frame, which keeps the page's styles from its own."""

import html


def framed(page: str, title: str) -> str:
    allowed = "allow-scripts allow-downloads"
    style = "width: 100%; height: 52rem; border: 1px solid #ddd"
    return f'<iframe sandbox="{allowed}" title="{title}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
