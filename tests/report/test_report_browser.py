"""The pages as Chromium lays them out, with no network."""

import html
import json
import re
import subprocess

import pytest
from PIL import Image

from mobilepack.report import bundle
from tests.report.records import full_record
from tests.sizing import apps

pytestmark = pytest.mark.rig

# A report runs no script, so an outer page holds it in frames of two widths and measures it.
MEASURE = """
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const area = element => { const box = element.getBoundingClientRect(); return box.width * box.height; };
  const style = frame.contentWindow.getComputedStyle(page.body);
  return {
    first: page.elementFromPoint(45, 62).closest("header")?.innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    light: parseInt(style.backgroundColor.slice(4)) > parseInt(style.color.slice(4)),
    shares: Object.fromEntries(all(".map div").map(tile => [tile.title, area(tile) / area(tile.parentNode)])),
    pictures: all("img").map(image => image.naturalWidth),
    empty: all("section, svg").filter(element => !area(element)).length,
    elsewhere: all("script, link, iframe, [href], [src]:not([src^='data:'])").length,
  };
}));
"""


@pytest.mark.parametrize("light", [True, False], ids=["light", "dark"])
def test_both_pages_at_desktop_and_phone_widths(tmp_path, light):
    name = "<script>document.body.remove()</script>" + "long" * 40
    apps.write(tmp_path / "model.ort", model := apps.onnx_bytes(side=12))
    (tmp_path / "testing").mkdir()
    Image.new("RGB", (60, 40), "red").save(tmp_path / "testing/0.png")
    bundle.write(full_record(name), tmp_path, photos=True)
    app = apps.apk(tmp_path, {f"assets/{name}": model, "lib/arm64-v8a/a.so": apps.ort_library("1.32.0")})
    report = apps.weighed(app, baseline=apps.apk(tmp_path, {}, "old.apk"), html=tmp_path / "size.html")

    frames = "".join(
        f'<iframe width="{width}" height="600" srcdoc="{html.escape((tmp_path / page).read_text())}"></iframe>'
        for page in ("report.html", "size.html")
        for width in (1000, 390)
    )
    outer = apps.write(
        tmp_path / "outer.html", f"<meta charset=utf-8><script>{MEASURE}</script>{frames}".encode()
    )
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    options += [f"--blink-settings=preferredColorScheme={int(light)}", "--dump-dom", outer.as_uri()]
    dumped = subprocess.run(
        ["chromium", *options], capture_output=True, text=True, check=True, timeout=300
    ).stdout
    views = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dumped, re.S)[1]))

    assert [view["first"].split()[0] for view in views] == ["Failed", "Failed", "Passed", "Passed"]
    assert name in views[0]["first"]
    for view in views:
        assert (view["overflow"], view["light"], view["empty"], view["elsewhere"]) == (0, light, 0, 0)
    assert views[0]["pictures"] == [60, 60]
    assert views[0]["shares"]["weight 576 B float32"] == pytest.approx(576 / len(model), abs=0.01)
    [runtime] = [share for title, share in views[2]["shares"].items() if title.startswith("runtime ")]
    assert runtime == pytest.approx(
        report.total.parts["runtime"].download_bytes / report.download_bytes, abs=0.01
    )
