"""The HTML pages, as a browser shows them."""

import base64
import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.models.samples import INNER, OUTER, command

GEOMETRY = ["--rpm", 1800, "--balls", 9, "--ball-diameter", 7.94, "--pitch-diameter", 39.04]
FILE_NAME = "<img src=x onerror=alert(1)>.wav"
# A page that loads both reports in frames, and replaces its own text by what the browser rendered.
PROBE = """
<script>
function describe(frame) {
  const page = frame.contentDocument, root = page.documentElement;
  return ['images', [...page.images].filter(image => image.naturalWidth > 0).length,
          'of', page.images.length, 'scripts', page.scripts.length,
          'fits', root.scrollWidth <= root.clientWidth, page.body.innerText].join(' ');
}
onload = () => document.body.textContent =
  [...document.querySelectorAll('iframe')].map(describe).join('NEXT PAGE');
</script>
<iframe width=1200 src=run.html></iframe><iframe width=420 src=new.html></iframe>
"""


@pytest.fixture(scope="module")
def pages(run, rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    shutil.copy(run / "report.html", folder / "run.html")
    files = [shutil.copy(rig.parent / "outer0.wav", folder / FILE_NAME), folder / "gone.csv"]
    assert command("predict", run, *files, "--report", folder / "new.html", *GEOMETRY) == 1
    return folder


def figure_text(page, title):
    image = re.search(f'alt="{title}[^"]*" src="data:image/svg\\+xml;base64,([^"]+)"', page)[1]
    return "".join(ElementTree.fromstring(base64.b64decode(image)).itertext())


@pytest.mark.parametrize("name", ["run.html", "new.html"])
def test_pages_have_no_scripts_and_no_external_links(pages, name):
    page = (pages / name).read_text("utf-8")
    links = re.findall(r'<[^>]* (?:src|href)="([^"]*)"', page)
    assert links and all(link.startswith(("data:", "#")) for link in links)
    assert "<script" not in page and "<img src=x" not in page


def test_figures_hold_labels_as_text_and_mark_the_fault_frequencies(pages):
    assert INNER in figure_text((pages / "run.html").read_text("utf-8"), "t-SNE")
    envelope = figure_text((pages / "new.html").read_text("utf-8"), "Envelope")
    assert re.findall(r"[A-Z]{3,4} [\d.]+", envelope) == [
        "BPFO 107.5",
        "BPFI 162.5",
        "BSF 70.7",
        "FTF 11.9",
    ]


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_chromium(pages):
    (pages / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --allow-file-access-from-files"  # so that the probe can look into its frames
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    profile, url = f"--user-data-dir={pages / 'profile'}", (pages / "probe.html").as_uri()
    dom = subprocess.run(
        ["chromium", *flags.split(), profile, url], capture_output=True, timeout=300, check=True
    )
    trained, judged = html.unescape(dom.stdout.decode().split("<body>")[1]).split("NEXT PAGE")
    assert "images 4 of 4 scripts 0 fits true" in trained
    assert "images 8 of 8 scripts 0 fits true" in judged
    for text in (INNER, OUTER, "Confusion matrix", "same recording, later", "outer2.wav"):
        assert text in trained
    for text in (OUTER, FILE_NAME, "gone.csv: no such file", "kurtosis"):
        assert text in judged
