import json
import pickle
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[2]
MIB = 1 << 20
HOSTILE = "</script><b>"


def berth(*words):
    return subprocess.run([ROOT / "build/berth", *words], capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report for some arguments. Any console message, error or request fails the test."""
    complaints = []

    def open_report(*words, **surroundings):
        report = tmp_path / "report.html"
        figures = json.loads(berth("compare", *words, "--html", report, "--json"))
        page = browser.new_page(**surroundings)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: request.url == report.as_uri() or complaints.append(request.url))
        page.goto(report.as_uri())
        expect(page.locator("#map .status")).to_contain_text("Events")
        return page, figures

    yield open_report
    assert complaints == []


@pytest.fixture
def trace(tmp_path):
    """Peaks at 4 MiB. An arena needs 6 MiB, and compacting moves 1 MiB."""
    path = tmp_path / "small.csv"
    rows = [f"alloc,{block},{MIB},0" for block in range(4)] + ["free,0,,", "free,1,,", f"alloc,4,{2 * MIB},0"]
    path.write_text("\n".join(["op,id,bytes,stream", *rows]))
    return path


def column(page, index, table="#policies"):
    return page.locator(f"{table} tbody td:nth-child({index})").all_inner_texts()


def point_at(page, plot, across, up):
    canvas = page.locator(f"{plot} canvas")
    canvas.scroll_into_view_if_needed()
    box = canvas.bounding_box()
    page.mouse.move(
        box["x"] + 72 + (box["width"] - 82) * across, box["y"] + 8 + (box["height"] - 32) * (1 - up)
    )


def test_the_verdict_comes_first_and_the_figures_are_the_commands(show, trace):
    page, figures = show(trace)
    answer = figures["traces"][0]
    assert page.inner_text("#verdict .headline") == answer["advice"]
    assert page.locator("#verdict").bounding_box()["y"] < page.locator("#policies").bounding_box()["y"]
    assert "simulated" in page.inner_text("#facts")
    assert column(page, 1) == [policy["policy"] for policy in answer["policies"]]
    least = dict(zip(column(page, 1), column(page, 2), strict=True))
    assert (least["arena"], least["compacting"]) == ("6.00 MiB", "4.00 MiB")
    assert dict(zip(column(page, 1), column(page, 5), strict=True))["compacting"] == "1.00 MiB"


def test_a_heading_sorts_by_value_both_ways(show, trace):
    page, _ = show(trace, "--policy", "arena", "--policy", "torch", "--policy", "compacting")
    heading = page.get_by_role("button", name="Least memory")
    heading.click()
    assert column(page, 1) == ["compacting", "arena", "torch"]
    heading.click()
    assert column(page, 1) == ["torch", "arena", "compacting"]


def test_the_map_zooms_and_resets(show):
    page, figures = show(ROOT / "examples/traces/resnet50-infer.csv.gz", "--policy", "compacting")
    whole = f"Events 0 to {figures['traces'][0]['events']:,}."
    status = page.locator("#map .status")
    expect(status).to_contain_text(whole)
    picture = page.locator("#map canvas").screenshot()
    point_at(page, "#map", 0.5, 0.5)
    page.mouse.wheel(0, -200)
    expect(status).not_to_contain_text("Events 0 ")
    assert page.locator("#map canvas").screenshot() != picture
    page.locator("#map").get_by_role("button", name="Reset").click()
    expect(status).to_contain_text(whole)


def test_pointing_tells_blocks_from_holes_and_shows_a_move(show, trace):
    page, _ = show(trace, "--policy", "compacting")
    told = set()
    for across in (0.05, 0.95):
        for up in (0.125, 0.375, 0.625, 0.875):
            point_at(page, "#map", across, up)
            told.update(page.inner_text("#tooltip").splitlines())
    assert told >= {
        "1.00 MiB (1,048,576 bytes)",
        "Lives 4 events, from 1 to 5",
        "2.00 MiB (2,097,152 bytes)",
        "Moved here at event 7",
        "A hole: reserved, but free",
    }
    point_at(page, "#timeline", 0.5, 0.5)
    assert "live: 4.00 MiB" in page.inner_text("#tooltip")
    point_at(page, "#traffic", 0, 0.95)
    assert "moved: 1.00 MiB" in page.inner_text("#tooltip")


def test_a_hostile_frame_stays_text(show, tmp_path):
    frames = [{"filename": "model.py", "line": 7, "name": HOSTILE}]
    event = {"action": "alloc", "addr": 0, "size": 2 * MIB, "stream": 0, "frames": frames}
    block = {"size": 2 * MIB, "requested_size": 2 * MIB, "state": "active_allocated", "frames": frames}
    segment = {"device": 0, "address": 0, "total_size": 2 * MIB, "stream": 0, "blocks": [block]}
    path = tmp_path / "<b>.pickle"
    path.write_bytes(pickle.dumps({"segments": [segment], "device_traces": [[event]]}))
    page, _ = show(path)
    assert column(page, 1, "#sites") == [f"model.py:7 {HOSTILE}"]
    assert page.inner_text("#title") == "<b>.pickle"
    point_at(page, "#map", 0.5, 0.5)
    assert HOSTILE in page.inner_text("#tooltip")
    assert page.locator("#sites b, #tooltip b, #title b").count() == 0


def test_pools_get_a_table_only_if_there_are_any(show, trace, tmp_path):
    expect(show(trace)[0].locator("#pools-section")).to_be_hidden()
    rows = ["pool,weights,,", f"alloc,1,{4 * MIB},0", "sleep,weights,,", "pool,,,", f"alloc,2,{6 * MIB},0"]
    (tmp_path / "pools.csv").write_text("\n".join(["op,id,bytes,stream", *rows]))
    page, figures = show(tmp_path / "pools.csv")
    assert column(page, 1, "#pools") == ["(default)", "weights"]
    assert figures["traces"][0]["peak_live_bytes"] == 6 * MIB


def test_it_follows_the_colour_scheme_and_fits_a_phone(show, trace):
    def brightness(scheme):
        page, _ = show(trace, color_scheme=scheme, viewport={"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor").split(",")[1])

    assert brightness("dark") < 60
    assert brightness("light") > 200


def test_many_traces_get_a_summary_and_a_chooser(show, trace):
    page, _ = show(trace, ROOT / "examples/traces/resnet50-infer.csv.gz", "--policy", "paged")
    assert page.inner_text("#summary-title") == "All 2 traces, simulated"
    assert page.inner_text("#title") == "resnet50-infer.csv.gz"
    page.select_option("#trace-choice", index=0)
    assert page.inner_text("#title") == "small.csv"


def test_a_million_events_take_under_ten_megabytes(show, tmp_path):
    path = tmp_path / "million.csv"
    berth("generate", "serving", "--steps", "3300", "-o", path)
    page, figures = show(path, "--policy", "compacting", "--policy", "direct")
    assert figures["traces"][0]["events"] > 1_000_000
    assert (tmp_path / "report.html").stat().st_size < 10_000_000
    assert "drawn singly" in page.inner_text("#map-note")
