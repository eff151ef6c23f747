"""Follows a page of the manual as its reader would.

A block after "save ... as `NAME`:" is a file. Other `sh` and `python` blocks are run, and a `text`
block right after one is what it prints: its errors and notes, and then its standard output.

`python tests/manual.py [PAGE...]` renews that output, and the figures, in the tutorials.
"""

import math
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TUTORIALS = sorted(Path(__file__).parents[1].glob("docs/tutorials/*.md"))

BLOCK = re.compile(
    r"(?:[Ss]ave\s[^`]*as\s`(?P<name>[^`]+)`:\n\n)?"
    r"^```(?P<language>\w+)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<shown>.*?)^```\n)?",
    re.M | re.S,
)
MESSAGE = re.compile(r"^(?:Note|Error): .*? \[[a-z0-9-]+\]\n", re.M | re.S)
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
# What the clock decides: durations, dates, and which rank was the slowest.
CLOCK = re.compile(r"[\d.e+-]+ (?:s|min)\b|\d{4}-\d\d-\d\dT\S+|^ *slowest .*", re.M)


def follow(page, folder, env=None):
    """Yields each block whose output the page shows, with what it printed."""
    for block in BLOCK.finditer(page.read_text()):
        shell = {"sh": ["bash", "-ec"], "python": ["python", "-c"]}.get(block["language"])
        if block["name"]:
            (folder / block["name"]).write_text(block["code"])
        elif shell:
            words = ["timeout", "280", *shell, block["code"]]
            done = subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True)
            refusal = (block["shown"] or "").startswith("Error:")
            assert done.returncode == (2 if refusal else 0), block["code"] + done.stderr
            if block["shown"] is not None:
                printed = "".join(MESSAGE.findall(done.stderr)) + done.stdout
                yield block, printed.replace(f"{folder}/", "")


def agree(shown, printed):
    """Apart from times, spacing and the last digits, which differ between processors."""
    ours, theirs = (
        NUMBER.split(" ".join(CLOCK.sub("", text).split())) for text in (shown, printed)
    )
    return ours[::2] == theirs[::2] and all(
        math.isclose(float(a), float(b), rel_tol=1e-4, abs_tol=1e-20)
        for a, b in zip(ours[1::2], theirs[1::2], strict=True)
    )


def pictures(page, folder):
    """Yields each, with the files of its name that the page made. A .html.png shows a web page."""
    for name in re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text()):
        yield page.with_name(name), list(folder.rglob(name.replace(".html.png", ".html")))


def renew(page, folder):
    text = page.read_text()
    for block, printed in reversed(list(follow(page, folder))):
        if not agree(block["shown"], printed):
            text = text[: block.start("shown")] + printed + text[block.end("shown") :]
    page.write_text(text)
    for picture, [made] in pictures(page, folder):
        if made.suffix == ".png":
            shutil.copy(made, picture)
        else:
            browser = "chromium", "--headless", "--no-sandbox", "--hide-scrollbars"
            shot = "--window-size=900,1000", f"--screenshot={picture}", made
            subprocess.run([*browser, *shot], check=True, capture_output=True, timeout=100)


if __name__ == "__main__":
    for page in [Path(name).absolute() for name in sys.argv[1:]] or TUTORIALS:
        with tempfile.TemporaryDirectory() as folder:
            renew(page, Path(folder).resolve())
