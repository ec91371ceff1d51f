"""Pages as headless Chromium lays them out."""

import json
import os
import re
import shutil
import subprocess
from html import escape, unescape

import pytest

_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
_MEASURE = """<pre id="found"></pre><script>
onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const box = node => node.getBoundingClientRect(), size = node => [box(node).width, box(node).height];
  const sticksOut = text => { const own = box(text), whole = box(text.ownerSVGElement);
    return own.left < whole.left - 3 || own.right > whole.right + 3 || own.top < whole.top - 3 };
  return {
    name: frame.name,
    width: +frame.width,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
    tags: [...new Set(all("body *").map(node => node.localName))],
    sections: all("h2").map(node => node.textContent),
    text: page.body.textContent,
    formulas: all("math").map(size),
    figures: all("figure svg").map(size),
    cut: all("svg text").filter(sticksOut).map(node => node.textContent),
    stacked: all("mfrac").map(node => box(node.children[0]).bottom <= box(node.children[1]).top + 1),
  };
}));
</script>"""


def laid_out(pages, folder, widths=(1100, 360)):
    """What is seen of each page at each width. Frames let one start of the browser serve them all."""
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    frames = (
        f'<iframe name="{name}" width="{width}" srcdoc="{escape(text)}"></iframe>'
        for name, text in pages.items()
        for width in widths
    )
    (host := folder / "frames.html").write_text(f'<meta charset="utf-8">{"".join(frames)}{_MEASURE}', "utf-8")
    flags = [*_FLAGS.split(), "disable-sync", f"user-data-dir={folder / 'profile'}", "dump-dom"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags), host.as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    return json.loads(unescape(re.findall('<pre id="found">(.*?)</pre>', done.stdout, re.S)[-1]))
