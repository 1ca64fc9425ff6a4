"""Code from the docs, so that tests run what users read."""

import re

from harness import SOURCE


def blocks(page, heading, language):
    """The fenced blocks of that language between the heading and the next."""
    text = (SOURCE / "docs" / page).read_text()
    [section] = re.findall(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text, re.M | re.S)
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.M | re.S)
