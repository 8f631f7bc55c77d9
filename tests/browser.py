"""Runs a script in a page under headless Chromium, from a file and with no network."""

import html
import json
import os
import re
import shutil
import subprocess
from base64 import b64encode
from hashlib import sha256

import pytest

CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_chromium = pytest.mark.skipif(
    CHROMIUM is None, reason="no Chromium on PATH; set CHROMIUM to name one"
)

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
)


def evaluate(page, body, folder, width=1280):
    """What an async function with this body returns, once a copy of the page has loaded."""
    script = f"""
        addEventListener("load", async () => {{
          const result = await (async () => {{ {body} }})().catch((error) => String(error));
          document.title = JSON.stringify(result);
        }});"""
    # The page's own policy stays in force, and is widened only for this script.
    digest = b64encode(sha256(script.encode()).digest()).decode()
    text = page.read_text("utf-8")
    text = text.replace("script-src ", f"connect-src blob:; script-src 'sha256-{digest}' ", 1)
    copy = folder / "page.html"
    copy.write_bytes(text.replace("</body>", f"<script>{script}</script></body>").encode())
    command = [
        *(CHROMIUM, *_FLAGS, f"--user-data-dir={folder / 'profile'}", f"--window-size={width},900"),
        *("--virtual-time-budget=10000", "--dump-dom", copy.as_uri()),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=90, check=True)
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom.stdout)[1]))
