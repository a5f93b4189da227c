import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from hcf_spark.monitoring.case_list import CaseList
from hcf_spark.monitoring.compare import RunEffects
from hcf_spark.report import data
from hcf_spark.report.explanation import Explanation
from hcf_spark.report.page import Context, render_page, write_html
from hcf_spark.summary import Interval
from report import fakes

MARKUP = [
    "<script>alert(1)</script>",
    "</script><img src=x onerror=alert(2)>",
    "<!--<script>",
    "\"'`${alert(3)}`",
    "=1+1",
    "{{ 7 * 7 }}",
    "__proto__",
]
NAMES = ["José  Ørsted", "Łukasz MÜLLER", "a&b=c #1+%20"]
ROWS = fakes.make_effects(400, biased=0.5, names=[*MARKUP, *NAMES])
ROWS, CONCLUSIONS = fakes.add_conclusions(ROWS)
ROWS["group"] = ["north & south", "Region 3", "Region 13", "Region 1"] * 100
ROWS["changed_at"] = pd.Timestamp("2025-06-10", tz="UTC")
ROWS["change_q_value"] = [0.01] * 12 + [0.9] * 388
FLAGGED = ROWS[ROWS.flagged]
EVIDENCE = fakes.make_evidence(FLAGGED[:12]).replace({"owner": {"owner-1": MARKUP[1]}})
EVIDENCE["item"] += MARKUP[1] + MARKUP[3]
EVIDENCE["item_label"] = MARKUP[0]
PAGE_SIZE = 15
OFFLINE_ARGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_ARGS)


def render_full_report(path, pseudonyms=False):
    settings = {"treated_value": MARKUP[0], "where": MARKUP[2], "group_by": "region"}
    run = fakes.make_run(
        ROWS,
        settings=settings | {"rating_col": MARKUP[1]},
        location=MARKUP[1],
        cost=Interval(-0.07, -0.08, -0.06),
        changed=12,
        set_aside={"missing_trait": 10 * ROWS.n.sum() // 4},
        rows_read=14 * ROWS.n.sum() // 4,
        **CONCLUSIONS,
    )
    earlier_rows = ROWS.assign(evaluator=["gone", *ROWS.evaluator[1:]], flagged=ROWS.index.isin([0, 9]))
    earlier = RunEffects(replace(run, run_id="february"), fakes.make_tables(effects=earlier_rows)["effects"])
    tables = fakes.make_tables(
        effects=ROWS,
        group_effects=fakes.make_groups(["north & south", "Region 3"]),
        evidence=EVIDENCE,
        period_effects=fakes.make_periods(FLAGGED[:12]),
        impact=fakes.make_impact().assign(item=lambda rows: rows.item + MARKUP[1]),
    )
    cases = CaseList(fakes.make_cases([NAMES[2], "user-20"], ["open", "cleared"]), [[earlier.run, run]], run)
    write_html(path, run, tables, Context(fakes.CHECK, earlier, cases), pseudonyms)
    return path.read_text(encoding="utf-8")


def render_rows(rows, **summary_changes):
    run = fakes.make_run(rows, **summary_changes)
    return render_page(run, data.collect_report_data(run, fakes.make_tables(effects=rows)), Context())


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return render_full_report(tmp_path_factory.mktemp("report") / "report.html")


@pytest.fixture(scope="module")
def tab(browser):
    """Return the one tab that all tests share, and a list of its messages, errors, alerts and network requests."""
    page, errors = browser.new_page(), []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda alert: (errors.append(alert.message), alert.dismiss()))
    page.on(
        "request", lambda request: re.match(r"file:.*/report.html", request.url) or errors.append(request.url)
    )
    return page, errors


@pytest.fixture
def open_page(tab, tmp_path):
    """Return a function that opens a report. Fail on any console message, script error, alert or request."""
    (page, errors), path = tab, tmp_path / "report.html"
    page.set_viewport_size({"width": 1280, "height": 720})
    errors.clear()

    def open_report(html):
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield open_report
    assert errors == []


def get_listed_ids(page):
    return page.locator("#evaluators-list tbody td:first-child").all_text_contents()


def get_gap_components(page):
    return [float(text) for text in page.locator("#decomposition tr:visible td.num").all_text_contents()]


def open_evaluator(page, name):
    page.fill("#who input", name)
    page.press("#evaluators-list tbody a >> nth=0", "Enter")


def get_printed_text(page):
    """Return the page's text while the browser prints it."""
    page.emulate_media(media="print")
    page.evaluate("addEventListener('beforeprint', () => (window.printed = document.body.innerText))")
    page.pdf()
    page.emulate_media(media="screen")
    return page.evaluate("window.printed")


def test_the_first_screen_is_in_plain_words_and_says_what_to_do_next(open_page, report):
    page = open_page(report)
    first = page.inner_text("#overview header") + page.inner_text("#answer")
    assert not re.search(r"theta|q-value|zero", first, re.I)
    assert "Bias cost treated items" in first
    size = FLAGGED.theta.abs().median()
    assert f"{size:.2f} typical size of a flagged bias, in units of {MARKUP[1]} (1 to 5)" in " ".join(
        first.split()
    )
    assert re.search(r"-0.15\s+overall gap.*71%\s+of the [\d,]+ rows were set aside", first, re.S)
    step = page.locator("aside li", has_text="read the ratings behind the flag")
    assert step.bounding_box()["y"] < 680
    step.locator("a").click()
    assert 0 <= page.locator("#evaluators-list").bounding_box()["y"] < 100


def test_search_sort_filter_and_paginate(open_page, report):
    page = open_page(report)
    assert set(get_listed_ids(page)) <= set(FLAGGED.evaluator)
    page.click("#who th[data-key=theta] button")
    assert get_listed_ids(page) == list(ROWS.nsmallest(PAGE_SIZE, "theta").evaluator)
    page.click("#who th[data-key=theta] button")
    page.click("#who .next")
    assert get_listed_ids(page) == list(ROWS.nlargest(2 * PAGE_SIZE, "theta").evaluator[PAGE_SIZE:])
    page.fill("#who input", "USER-36")
    assert set(get_listed_ids(page)) == {"user-36", *(f"user-36{digit}" for digit in range(10))}
    page.select_option("#who select", "untested")
    assert len(get_listed_ids(page)) == 10
    page.click("#evaluators-list tbody a >> nth=0")
    assert "Too few treated ratings" in page.inner_text("#verdict")


def test_the_flagged_sort_by_size_across_both_signs(open_page, report):
    page = open_page(report)
    page.select_option("#who select", "flagged")
    page.click("#who th[data-key=size] button")
    largest = FLAGGED.loc[FLAGGED.theta.abs().nlargest(PAGE_SIZE).index]
    assert largest.theta.min() < 0 < largest.theta.max()
    assert get_listed_ids(page) == list(largest.evaluator)


@pytest.mark.parametrize(
    ("query", "expected"), [("  orsted ,jose ", NAMES[0]), ("muller   lukasz", NAMES[1])]
)
def test_search_ignores_spaces_accents_and_the_order_of_names(open_page, report, query, expected):
    page = open_page(report)
    page.locator("#who input").press_sequentially(query)
    assert get_listed_ids(page) == [expected]


def test_an_evaluators_gap_is_split_into_its_parts(open_page, report):
    page, row = open_page(report), FLAGGED.iloc[42]
    open_evaluator(page, row.evaluator)
    parts = [row.naive_theta, row.naive_theta - row.raw_theta, row.raw_theta - row.theta, row.theta]
    assert get_gap_components(page) == pytest.approx(parts, abs=0.006)
    assert f"{row.ci_low:+.2f} to {row.ci_high:+.2f}" in page.inner_text("#verdict")
    assert f"{row.robustness_value:.0%}" in page.inner_text("[data-key=robustness_value]")


def test_an_evaluators_view_has_ratings_a_link_of_its_own_and_prints_alone(open_page, report):
    page = open_page(report)
    open_evaluator(page, NAMES[2])
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    assert page.inner_text("#name") == NAMES[2]
    assert page.locator("#evidence-sections svg[role=img]").count() == 2
    mark = page.locator("#evidence-sections path[stroke-linecap=round]").first
    assert mark.evaluate("(mark) => getComputedStyle(mark).strokeLinecap") != "butt"  # or it has no size
    rows = EVIDENCE[EVIDENCE.evaluator == NAMES[2]]
    text = get_printed_text(page)
    assert len(rows) > PAGE_SIZE
    assert all(item in text for item in rows.item)
    assert "They have an open case. It opened on 2026-03-04 (run february)" in text
    assert "not in this report" not in text
    assert "user-" not in text


def test_print_shows_the_list_on_screen_and_names_its_filter(open_page, report):
    page = open_page(report)
    page.select_option("#who select", "cleared")
    page.click("#who .all")
    cleared = ROWS.evaluator[ROWS.conclusion == "cleared"]
    table = get_printed_text(page).split("Who?")[1].split("Groups, by")[0]
    assert f"1 to {len(cleared)} of {len(cleared)} · Cleared" in table
    assert sorted(re.findall(r"user-\d+", table)) == sorted(cleared) == sorted(get_listed_ids(page))


def get_listed_count(page, name="evaluators"):
    match = re.match(r"[\d,]+ to [\d,]+ of ([\d,]+)", page.inner_text(f"#{name}-list .range"))
    return int(match[1].replace(",", "")) if match else 0


def assert_tiles_match_their_lists(page):
    tiles = page.locator(".tiles a[href^='#evaluators.show']:not([href*=sort])").all()
    assert len(tiles) >= 3
    for tile in tiles:
        tile.press("Enter")
        assert get_listed_count(page) == int(tile.locator("b").inner_text())
        assert page.evaluate("document.activeElement.id") == "evaluators-list"


@pytest.mark.parametrize("width", [390, 1280])
def test_each_filter_and_link_has_the_count_of_the_summary(open_page, report, width):
    page, summary = open_page(report), fakes.make_run(ROWS).summary
    page.set_viewport_size({"width": width, "height": 720})
    assert_tiles_match_their_lists(page)
    expected = {
        **CONCLUSIONS["conclusions"],
        "naive": summary.naive.flagged,
        "changed": 12,
        "untested": 40,
        "": 400,
    }
    for name, count in expected.items():
        page.select_option("#who select", name)
        assert get_listed_count(page) == count > 0
    for link in page.locator("#changes p a").all():
        link.press("Enter")
        assert get_listed_count(page, "changes") == min(
            int(link.inner_text().split()[-1]), data.MAX_PER_CHANGE
        )


def test_a_cleared_case_and_a_cleared_evaluator_say_so(open_page, report):
    page = open_page(report)
    page.select_option("#cases select", "cleared")
    assert get_listed_count(page, "cases") == 1
    page.click("#cases tbody a")
    assert "Their case was cleared on 2026-03-04 (run march)" in page.inner_text("#case")
    page.go_back()
    open_evaluator(page, ROWS.evaluator[ROWS.conclusion == "cleared"].iloc[0])
    assert "beyond ±0.40 is ruled out. That is measured from peers" in page.inner_text("#verdict")


def test_two_traits_with_long_ids_fit_a_phone_and_have_a_case_each(open_page):
    rows = fakes.make_effects(40, 0.5).assign(trait=["new", "home"] * 20)
    rows["evaluator"] = ["x" * 250 + str(index // 2) for index in range(40)]
    traits = {name: fakes.make_run(own).summary for name, own in rows.groupby("trait")}
    page = open_page(render_rows(rows, traits=traits))
    page.set_viewport_size({"width": 390, "height": 720})
    assert_tiles_match_their_lists(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.select_option("#who select", "")
    page.fill("#who input", rows.evaluator[0])
    page.locator("#who tbody tr", has_text="home").first.locator("a").press("Enter")
    assert f"{rows.ci_low[1]:+.2f} to {rows.ci_high[1]:+.2f}" in page.inner_text("#verdict")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_run_without_flags_links_to_an_empty_list(open_page):
    rows, conclusions = fakes.add_conclusions(fakes.make_effects(40, biased=0))
    page = open_page(render_rows(rows, **conclusions))
    assert page.inner_text("#overview h1").startswith("Nobody is flagged")
    assert_tiles_match_their_lists(page)


def test_a_truncated_list_gives_the_count_of_the_summary(open_page, monkeypatch):
    monkeypatch.setattr(data, "MAX_EVALUATORS", 20)
    monkeypatch.setattr(data, "SAMPLE_SIZE", 20)
    page = open_page(render_rows(ROWS, **CONCLUSIONS))
    page.click(".tiles .inconclusive a")
    total_count = CONCLUSIONS["conclusions"]["inconclusive"]
    assert f"cut to {get_listed_count(page)} of {total_count}" in page.inner_text("#who .range")


def test_a_search_for_a_group_lists_only_that_group(open_page, report):
    page = open_page(report)
    page.fill("#who input", "region 3")
    assert get_listed_count(page) == 100


def test_best_guess_sorts_the_largest_first(open_page, report):
    page = open_page(report)
    page.press("#who th[data-key=shrunk_theta] button", "Enter")
    assert get_listed_ids(page) == list(ROWS.evaluator[ROWS.shrunk_theta.abs().nlargest(PAGE_SIZE).index])


def test_the_focus_follows_links_and_returns_from_a_case(open_page, report):
    page = open_page(report)
    link = page.locator("#who tbody a").nth(3)
    link.press("Enter")
    assert page.evaluate("document.activeElement.id") == "name"
    page.keyboard.press("Escape")
    assert link.evaluate("(link) => link === document.activeElement")
    page.press("nav a[href='#hurt']", "Enter")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('section').id") == "hurt"
    page.go_back()
    assert page.evaluate("document.activeElement.textContent") == "Who was hurt?"


def test_paging_and_back_restore_the_view(open_page, report):
    page = open_page(report)
    page.click("nav a[href='#who']")
    page.click("#who th[data-key=theta] button")
    button = page.locator("#who .next").bounding_box()
    page.click("#who .next")
    second = get_listed_ids(page)
    page.click("#who .next")
    assert page.locator("#who .next").bounding_box() == button
    third, scrolled = get_listed_ids(page), page.evaluate("scrollY")
    for back in (page.go_back, lambda: page.click("#back")):
        page.click("#evaluators-list tbody a >> nth=3")
        assert page.inner_text("#name") == third[3]
        back()
        page.wait_for_selector("#evaluators-list")
        assert (get_listed_ids(page), page.evaluate("scrollY")) == (third, scrolled)
    page.reload()
    assert get_listed_ids(page) == third
    page.click("#who .previous")
    assert get_listed_ids(page) == second


def test_rows_under_changes_and_groups_are_links(open_page, report):
    page = open_page(report)
    for change, name, verdict in [
        ("still_flagged", NAMES[2], "Flagged"),
        ("no_longer_flagged", "gone", "Not in this run"),
    ]:
        page.select_option("#changes select", change)
        page.click("#changes tbody td.num >> nth=0")
        assert page.inner_text("#name") == name
        assert page.inner_text("#verdict").startswith(verdict)
        page.click("#back")
    page.click("#groups a >> nth=0")
    assert get_listed_count(page) == 100
    assert set(get_listed_ids(page)) <= set(ROWS.evaluator[ROWS.group == "north & south"])


# Hover over each marker in a chart, and return the ids that the tooltip shows.
HOVER_SCRIPT = """(chart) => [...chart.querySelectorAll("[data-indices]")]
  .flatMap((path) => path.getAttribute("d").split("M").slice(1).map((point) => [path, point.match(/\\d+/g)]))
  .map(([path, [x, y]]) => {
    const point = new DOMPoint(x, y).matrixTransform(path.getScreenCTM());
    const centre = { clientX: Math.round(point.x), clientY: Math.round(point.y) };
    chart.dispatchEvent(new MouseEvent("mousemove", centre));
    const tip = document.querySelector("#tooltip");
    return tip.hidden ? null : tip.textContent.split("\\n")[0];
  })"""


def test_every_mark_in_a_figure_opens_its_own_evaluator(open_page):
    rows = fakes.make_effects(22, biased=0.4, seed=3)
    report_data = fakes.make_report_data(rows)
    sample, report_data = report_data.sample, replace(report_data, evaluators=report_data.evaluators[:3])
    flagged, others = (list(sample.evaluator[sample.flagged == kind]) for kind in (True, False))
    page = open_page(render_page(fakes.make_run(rows), report_data, Context()))
    intervals, funnel = page.locator(".chart > svg").all()[2:]
    assert intervals.evaluate(HOVER_SCRIPT) == [*sample.evaluator, *others, *flagged]  # naive gaps come first
    assert funnel.evaluate(HOVER_SCRIPT) == [*others, *flagged]
    x, y = re.findall(r"\d+", funnel.locator("[data-indices]").first.get_attribute("d"))[:2]
    scale = funnel.evaluate("(chart) => chart.getScreenCTM().a")
    funnel.click(position={"x": scale * int(x), "y": scale * int(y)})
    assert page.inner_text("#name") == others[0]


def test_a_best_guess_beyond_theta_is_not_described_as_shrunk_toward_zero(open_page):
    rows = ROWS[:20].assign(shrunk_theta=ROWS.theta * 1.2)
    page = open_page(render_page(fakes.make_run(rows), fakes.make_report_data(rows), Context()))
    page.click("#evaluators-list tbody a >> nth=0")
    assert "how common and how large bias is" in page.inner_text("[data-key=shrunk_theta]:visible")
    assert "toward zero" not in page.content()


def test_the_copy_with_pseudonyms_warns_of_exact_counts_and_has_no_items(open_page, tmp_path):
    page = open_page(render_full_report(tmp_path / "copy.html", pseudonyms=True))
    assert re.search("Counts .* are exact.* can identify people", page.inner_text("#pseudonyms"))
    page.click("#changes tbody a >> nth=0")
    assert page.inner_text("#name").startswith("Evaluator ")
    assert not re.search(r"item-\d|owner-\d|user-\d", page.content())
    page.go_back()  # ties are shuffled, so that row may be of someone who is not in this run
    page.click("#evaluators-list tbody a >> nth=0")
    assert "leaves out items and single ratings" in page.inner_text("#detail")
    assert not re.search(r"item-\d|owner-\d|user-\d", page.content())


def test_markup_in_ids_and_column_names_show_as_text(open_page, report):
    page = open_page(report)
    assert MARKUP[0] in page.inner_text("#overview header")
    assert MARKUP[1] in page.inner_text("#items-list")
    for name in MARKUP:
        page.fill("#who input", name)
        assert get_listed_ids(page)[0] == name
        page.press("#evaluators-list tbody a >> nth=0", "Enter")
        assert page.text_content("#name") == name
        assert MARKUP[1] + MARKUP[3] in page.inner_text("#evidence-sections")
        assert MARKUP[0] in page.inner_text("#ratings-list")
        page.keyboard.press("Escape")
    assert page.locator("img").count() == 0


def test_the_published_method_warns_and_shows_no_missing_measure(open_page):
    rows = ROWS[:40].assign(raw_theta=float("nan"), robustness_value=float("nan"))
    page = open_page(
        render_page(
            fakes.make_run(rows, method="paper", zero="as_published"), fakes.make_report_data(rows), Context()
        )
    )
    assert "not calibrated" in page.inner_text("#answer .warning")
    page.click("#evaluators-list tbody a >> nth=0")
    naive, explained, theta = get_gap_components(page)
    assert naive == pytest.approx(explained + theta, abs=0.016)
    assert "Robustness" not in page.inner_text("#detail")


def test_it_fits_a_phone_with_every_column_reachable(open_page, report):
    page = open_page(report)
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("#who th[data-key=n] button")
    assert get_listed_ids(page)[0] in set(ROWS.evaluator[ROWS.n == ROWS.n.min()])
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    open_evaluator(page, NAMES[0])
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_works_inside_a_notebooks_frame(open_page, report):
    page = open_page("<iframe sandbox=allow-scripts width=1000 height=600></iframe>")
    page.locator("iframe").evaluate("(frame, html) => (frame.srcdoc = html)", report)
    frame = page.frame_locator("iframe")
    frame.locator("#evaluators-list tbody a").first.click()
    assert frame.locator("#verdict").inner_text().startswith("Flagged")
    frame.locator("#back").click()
    assert frame.locator("#evaluators-list").is_visible()


def test_the_explanation_page_sorts_and_prints_every_rating(open_page, tmp_path):
    rows = ROWS[:1]
    ratings, periods = fakes.make_evidence(rows), fakes.make_periods(rows)
    Explanation(fakes.make_run(ROWS), MARKUP[0], rows, ratings, periods).to_html(tmp_path / "own.html")
    page = open_page((tmp_path / "own.html").read_text(encoding="utf-8"))
    assert page.inner_text("h1") == f"Evaluator {MARKUP[0]}"
    assert page.locator("svg[role=img]").count() == 2
    page.press("th[data-key=expected] button", "Enter")
    printed = get_printed_text(page).split("All their ratings")[1]
    assert re.findall(r"item-\d+", printed) == list(ratings.sort_values("expected").item)
