import html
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


def test_the_verdict_heads_the_policies_and_the_figures_are_the_commands(show, trace):
    page, figures = show(trace)
    answer = figures["traces"][0]
    assert page.inner_text("#verdict .headline") == answer["advice"]
    assert page.locator("#verdict").bounding_box()["y"] < page.locator("#policies").bounding_box()["y"]
    assert "simulated" in page.inner_text("#facts")
    assert column(page, 1) == [policy["policy"] for policy in answer["policies"]]
    least = dict(zip(column(page, 1), column(page, 2), strict=True))
    assert (least["arena"], least["compacting"]) == ("6.00 MiB", "4.00 MiB")
    assert dict(zip(column(page, 1), column(page, 5), strict=True))["compacting"] == "1.00 MiB"


@pytest.fixture
def leaky(tmp_path):
    """It has 8 MiB of weights, and keeps 2 MiB of activations at each of 12 steps."""
    rows = [
        "frame,/job/train.py:3 <module>,1,0",
        "frame,/job/train.py:9 <module>,2,0",
        "frame,/env/site-packages/kit/net.py:5 forward,3,2",
        "frame,/env/site-packages/torch/nn/functional.py:7 relu,4,3",
        "frame,relu,5,4",
        f"alloc,99,{8 * MIB},0\nstack,99,1,0\nparameter,99,,0",
        *(
            f"alloc,{step},{2 * MIB},0\nstack,{step},5,0\nactivation,{step},,0\nstep,,,0"
            for step in range(12)
        ),
    ]
    path = tmp_path / "leaky.csv"
    path.write_text("\n".join(["op,id,bytes,stream", *rows]))
    return path


def test_a_leak_comes_first_and_the_choice_of_allocator_after_the_peak(show, leaky):
    page, _ = show(leaky)
    assert page.locator(".headline").first.inner_text().startswith("A leak at job/train.py:9 <module>")
    tops = [page.locator(part).bounding_box()["y"] for part in ("#findings", "#flame", "#verdict")]
    assert tops == sorted(tops)
    assert page.locator("#category-key span").all_inner_texts() == [
        "activations 24.00 MiB (75%)",
        "parameters 8.00 MiB (25%)",
    ]


def test_the_flame_graph_shows_own_frames_first_and_zooms(show, leaky, trace):
    page, _ = show(leaky)
    bars = page.locator("#flame button")

    def widths():
        whole = page.locator("#flame").bounding_box()["width"]
        return {
            bar.inner_text().split(" \u00b7 ")[0]: round(bar.bounding_box()["width"] / whole, 2)
            for bar in bars.all()
        }

    root, weights, step = "All that is live at the peak", "train.py:3 <module>", "train.py:9 <module>"
    assert widths() == {root: 1, step: 0.75, "relu": 0.75, weights: 0.25}
    page.get_by_role("button", name="With libraries").click()
    assert set(widths()) == {root, step, "net.py:5 forward", "relu", weights}
    page.get_by_role("button", name="Every frame").click()
    assert widths()["functional.py:7 relu"] == 0.75
    bars.filter(has_text=weights).hover()
    assert page.inner_text("#tooltip").splitlines()[1:] == [
        "8.00 MiB, 25% of the peak",
        "parameters: 8.00 MiB",
    ]
    bars.filter(has_text=weights).click()
    assert widths() == {root: 1, weights: 1}
    bars.first.click()
    assert widths()[weights] == 0.25
    expect(show(trace)[0].locator("#peak-section")).to_be_hidden()


def test_the_report_works_in_a_notebooks_frame(show, browser, leaky, tmp_path):
    show(leaky)
    page = browser.new_page()
    report = html.escape((tmp_path / "report.html").read_text())
    page.set_content(f'<iframe sandbox="allow-scripts" srcdoc="{report}"></iframe>')
    expect(page.frame_locator("iframe").locator("#flame button")).to_have_count(4)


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
    assert page.locator("#sites b, #tooltip b, #title b, #flame b, #findings b").count() == 0


def test_pools_get_a_table_only_if_there_are_any(show, trace, tmp_path):
    expect(show(trace)[0].locator("#pools-section")).to_be_hidden()
    rows = ["pool,weights,,", f"alloc,1,{4 * MIB},0", "sleep,weights,,", "pool,,,", f"alloc,2,{6 * MIB},0"]
    (tmp_path / "pools.csv").write_text("\n".join(["op,id,bytes,stream", *rows]))
    page, figures = show(tmp_path / "pools.csv")
    assert column(page, 1, "#pools") == ["(default)", "weights"]
    assert figures["traces"][0]["peak_live_bytes"] == 6 * MIB


def test_it_follows_the_colour_scheme_and_fits_a_phone(show, leaky):
    def brightness(scheme):
        page, _ = show(leaky, color_scheme=scheme, viewport={"width": 360, "height": 700})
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
