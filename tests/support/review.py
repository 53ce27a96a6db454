"""A log with private words, and functions that write and read the review page."""

import html
import re
import zlib
from base64 import b64decode

from tests.support.cli_runner import COMPILER_ERROR

# Each side spans two blocks. The hashes repeat, since each distinct template is analysed.
STEP_LINES = "".join(
    f"step {n} loss 0.{n * 7} hash {n % 100 * 2654435761:012x}\n" for n in range(30_000)
)
LOG = f"{STEP_LINES}the Kestrel team wrote this\n{STEP_LINES}kestrel again, with Müller\n{COMPILER_ERROR}"


def read_embedded_members(page_path):
    """Return the inflated bytes of each member that the page at `page_path` embeds."""
    elements = re.findall(
        r'(?s)<div class="member-data" hidden data-name="(.*?)"(.*?)</div>', page_path.read_text()
    )
    return {
        html.unescape(name): zlib.decompressobj(-zlib.MAX_WBITS).decompress(
            b"".join(map(b64decode, re.findall(r">([^<>]*)</script>", chunks)))
        )
        for name, chunks in elements
    }


def read_page_text(page_path):
    """Return the unescaped HTML of the page at `page_path`, followed by its inflated members."""
    members = b"\n".join(read_embedded_members(page_path).values())
    return html.unescape(page_path.read_text()) + members.decode(errors="replace")


def render_review_page(cli, bundle_path, status=0):
    cli("inspect", bundle_path, "--html", "page.html", status=status)
    return read_page_text(cli.directory / "page.html")
