"""What the pages and the Markdown say, and that names stay text in them."""

import base64
import io
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from mobilepack.report import bundle, treemap
from tests.report.records import check, comparison, full_record
from tests.sizing import apps

MARKUP = "<script>x</script><img src=y> \"'&amp; | `z` [a](http://b) **c** _d_ @e"


class Page(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.text = ""
        self.feed(re.sub(r"<style>.*?</style>", "", source, flags=re.S))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def written(folder, record, photos=False) -> str:
    bundle.write(record, folder, photos)
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("checks", "verdict", "words"),
    [
        ([check()], "Passed", "has not run on a real device"),
        ([check(place="evaluated")], "Passed", "No vendor's runtime has run it"),
        ([check(), check("Pixel 8", "device", "failed")], "Failed", "failed on Pixel 8"),
        (
            [check(), check("android", "device", "not run", reason="adb is missing")],
            "Not run",
            "adb is missing",
        ),
        ([], "Not run", "has not been checked"),
    ],
)
def test_the_verdict_comes_first_and_claims_no_more_than_was_checked(tmp_path, checks, verdict, words):
    text = Page(written(tmp_path, full_record(checks=checks))).text
    assert text.strip().startswith(verdict) and words in text


def test_the_page_shows_the_records_figures(tmp_path):
    apps.write(tmp_path / "model.ort", apps.onnx_bytes())
    text = " ".join(Page(written(tmp_path, full_record())).text.split())
    assert "Largest error0.04" in text
    assert "Float model, stock runtime 13.0 MBmeasured 13.8 MBestimated" in text
    assert all(
        words in text
        for words in (
            "weight16.4 kB float32",
            "first part at blocks.30.conv",
            "cat.jpgerror 0.04",
            "not a phone",
        )
    )


def test_a_runtime_that_passed_is_shown_as_measured(tmp_path):
    record = full_record(checks=[check(facts={"runtime_download_bytes": "300000"})])
    assert "300.0 kBmeasured" in Page(written(tmp_path, record)).text


@pytest.mark.parametrize("error", [0, float("inf"), float("nan")])
def test_errors_that_have_no_logarithm_are_drawn(tmp_path, error):
    record = full_record(
        checks=[check(against_eager=comparison(error), layers=[{"module": "a", "error": error}])]
    )
    assert not re.search(r'(="|:)-?(nan|inf)', written(tmp_path, record))


def test_pictures_are_embedded_only_on_request_and_without_metadata(tmp_path):
    (tmp_path / "testing").mkdir()
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "the photographer"
    Image.new("RGB", (900, 300), "red").save(
        tmp_path / "testing/0.png", "JPEG", exif=exif, comment="the photographer"
    )
    assert "img" not in Page(written(tmp_path, full_record())).tags
    data = base64.b64decode(re.search(r'base64,([^"]+)', written(tmp_path, full_record(), photos=True))[1])
    assert Image.open(io.BytesIO(data)).size == (80, 240) and b"photographer" not in data


def test_a_users_words_stay_text_in_a_bundles_page(tmp_path):
    page = Page(written(tmp_path, full_record(MARKUP)))
    assert page.tags == Page(written(tmp_path, full_record("plain"))).tags and MARKUP in page.text


def test_names_from_an_archive_stay_text_in_every_output(tmp_path, cli):
    name = f"assets/{MARKUP}\x1b[2J\n# [red]x"
    model = apps.onnx_model()
    model.graph.initializer[0].name = name
    files = {
        name: model.SerializeToString(),
        f"lib/{MARKUP.replace('/', '')}\x1b/a.so": apps.library(align=4096),
    }
    words = ("size", apps.apk(tmp_path, files), "--baseline", apps.apk(tmp_path, {}, "old.apk"))

    done = cli(*words, "--html", tmp_path / "size.html")
    assert "\x1b" not in done.out + done.err and "\\x1b[2J\\n# [red]x" in done.out
    markdown = cli(*words, "--markdown").out
    for source in ((tmp_path / "size.html").read_text(), MarkdownIt().enable("table").render(markdown)):
        page = Page(source)
        assert MARKUP in page.text and "table" in page.tags
        assert not {"script", "img", "a", "em"} & set(page.tags)
    assert str(tmp_path) not in (tmp_path / "size.html").read_text()
    assert name in [file["name"] for file in cli(*words, "--json").json["files"]]


def test_html_never_overwrites_the_app(tmp_path, cli):
    before = (path := apps.apk(tmp_path, {})).read_bytes()
    assert cli("size", path, "--html", path).status == 2 and path.read_bytes() == before


def test_the_treemap_is_to_scale_and_bounded():
    nodes = [treemap.Node("big", 60_000, "", ""), *(treemap.Node(str(n), 1, "", "") for n in range(40_000))]
    tiles = treemap.tiles(nodes)
    assert [(tile.node.name, round(tile.width * tile.height, 6)) for tile in tiles] == [
        ("big", 0.6),
        ("40,000 smaller", 0.4),
    ]
