"""The dashboard in Chromium, in front of published servers: each page does its job."""

import re

import pytest
from playwright.sync_api import expect

from harness.dashboard import key_of, operated, team, watch
from harness.fake_servers import fake_servers, tool
from harness.paths import npm_program
from harness.provider import providing, sign_in

RULES = [
    {"deny": "files__write_file", "reason": "The docs are read-only."},
    {"hide": "files__move_file", "groups": ["eng"]},
    {"ask": "files__create_directory", "approvers": ["leads"]},
]


@pytest.fixture
def page(new_page):
    page = new_page()
    mishaps = watch(page)
    yield page
    assert mishaps == []


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    docs = tmp_path_factory.mktemp("docs")
    (docs / "notes.txt").write_text("first line\nsecond line")
    servers = {
        "files": {"command": npm_program("mcp-server-filesystem"), "args": [docs], "isolation": "shared"},
        "everything": {"command": npm_program("mcp-server-everything")},
        "broken": {"command": "sh", "args": ["-c", "echo starting >&2; echo no licence >&2; exit 3"]},
    }
    settings = {"mcpServers": servers, "policy": {"rules": RULES}, "audit": {"to": "audit.jsonl"}}
    with operated(team() | settings) as running:
        running.docs = docs
        yield running


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def heading(page):
    return page.get_by_role("heading", level=1)


def test_a_link_signs_in_once_and_leaves_no_secret_behind(gateway, page, new_page):
    link = gateway.run("dashboard").strip()
    page.goto(link)
    expect(heading(page)).to_have_text("Overview")
    assert page.url == f"{gateway.admin}/"
    state = page.context.storage_state()
    assert state["cookies"] == []
    assert (gateway.folder / "data/admin-token").read_text().strip() not in str(state) + link
    page.reload()
    expect(heading(page)).to_have_text("Overview")

    second = new_page()
    second.goto(link)
    expect(second.get_by_role("alert")).to_contain_text("has been used")
    second.goto(gateway.run("dashboard").strip())
    expect(heading(second)).to_have_text("Overview")

    page.get_by_role("button", name="Sign out").click()
    expect(heading(page)).to_have_text("Sign in to Trunkline")


def test_a_key_signs_in_only_those_whom_the_api_admits(gateway, page):
    page.goto(gateway.admin)
    for key, refusal in [
        ("wrong", "not known"),
        (key_of("author"), "admin.groups"),
        ("schlüssel", "characters"),
    ]:
        page.get_by_label("Admin token").fill(key)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(refusal)
    gateway.open(page, "admin")
    assert key_of("admin") not in str(page.context.storage_state())


def test_the_provider_lets_in_admins_for_as_long_as_they_are_admins(new_page):
    with providing({"admin": ["platform"], "author": ["eng"]}) as provider:
        provider.gateway_settings["auth"]["login"]["accessTokenLifetime"] = "1s"
        with operated(team() | provider.gateway_settings) as gateway:
            outsider, page = new_page(), new_page()
            for visitor, account in [(outsider, "author"), (page, "admin")]:
                visitor.goto(gateway.admin)
                visitor.get_by_role("link", name="Sign in with your organisation").click()
                sign_in(visitor, account)
            expect(heading(outsider)).to_have_text("Not for you")
            expect(heading(page)).to_have_text("Overview")
            expect(page.get_by_text("Signed in as admin")).to_be_visible()

            # The gateway's own cookie, which other ports of the host are sent too, is not enough.
            asked = page.request.get(gateway.url.replace("/mcp", "/account/dashboard"), max_redirects=0)
            assert asked.headers["location"].startswith(provider.issuer)
            provider.set_groups("admin", ["eng"])
            expect(page.get_by_role("alert")).to_contain_text("admin.groups")
            provider.remove("admin")
            expect(heading(page)).to_have_text("Sign in to Trunkline")


def test_servers_show_their_state_cause_and_stderr(gateway, page):
    gateway.open(page)
    expect(row(page, "files")).to_contain_text("connected")
    expect(page.get_by_role("row").nth(1)).to_contain_text(re.compile("broken.*failed.*no licence"))
    page.get_by_role("link", name="broken").click()
    expect(page.get_by_label("Standard error")).to_have_text("starting\nno licence")
    gateway.go(page, "servers/files")
    expect(page.get_by_label("Standard error")).to_contain_text("running on stdio")
    page.get_by_role("button", name="Reconnect").click()
    expect(page.get_by_text("Reconnected.")).to_be_visible()


def test_a_tool_is_found_and_tried_by_keyboard_alone(gateway, page):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("target => target === document.activeElement"):
                return expect(target).to_have_css("outline-style", "solid")
        pytest.fail(f"Tab does not reach {target}")

    gateway.open(page, "admin")
    tab_to(page.get_by_role("navigation").get_by_role("link", name="Tools"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Tools", level=1)).to_be_focused()
    page.keyboard.press("/")
    page.keyboard.type("read_text_file")
    expect(row(page, "everything")).to_have_count(0)
    expect(page.get_by_role("row").nth(1)).to_contain_text("files__read_text_file")
    tab_to(page.get_by_role("link", name="files__read_text_file"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("path", exact=True))
    page.keyboard.type(str(gateway.docs / "notes.txt"))
    tab_to(page.get_by_label("head", exact=True))
    page.keyboard.type("1")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Text", exact=True)).to_have_text("first line")
    audit = gateway.folder / "audit.jsonl"
    gateway.process.wait_until(
        "the audit", lambda: '"user":"admin","client":"admin-api"' in audit.read_text()
    )


def test_a_trial_obeys_policy_and_shows_pictures(gateway, page):
    gateway.open(page)
    gateway.go(page, "tools/files__write_file")
    page.get_by_label("path", exact=True).fill(str(gateway.docs / "new.txt"))
    page.get_by_role("button", name="Call tool").click()
    expect(page.get_by_role("region", name="Result")).to_contain_text(
        "Denied by policy: The docs are read-only"
    )
    assert not (gateway.docs / "new.txt").exists()

    gateway.go(page, "tools/everything__get-tiny-image")
    expect(heading(page)).to_contain_text("get-tiny-image")
    page.get_by_role("button", name="Call tool").click()
    expect(page.get_by_alt_text("An image in the result")).to_have_js_property("naturalWidth", 20)


def test_a_search_that_finds_nothing_leads_to_the_cause(gateway, page):
    gateway.open(page)
    gateway.go(page, "tools?q=broken__deploy")
    page.get_by_role("link", name="missing?").click()
    expect(page.get_by_role("alert")).to_have_text("Not listed: its server is not connected.")
    expect(page.get_by_role("region", name="Gates")).to_contain_text("no licence")


def test_a_users_view_only_looks(gateway, page):
    gateway.open(page)
    page.get_by_role("link", name="Users").click()
    page.get_by_role("link", name="guest").click()
    expect(row(page, "files__move_file")).to_contain_text("allowed")
    page.get_by_label("Further groups").fill("eng")
    page.keyboard.press("Enter")
    expect(row(page, "files__move_file")).to_contain_text("hidden")
    page.get_by_role("link", name="files__read_text_file").click()
    expect(page.get_by_role("region", name="Gates")).to_contain_text("guest, in eng")
    expect(page.get_by_role("button", name="Call tool")).to_have_count(0)
    assert "guest" not in gateway.run("status", "everything")


def test_calls_appear_live_without_payloads_and_are_charted(gateway, page):
    gateway.open(page)
    page.get_by_role("link", name="Live calls").click()
    expect(heading(page)).to_have_text("Live calls")
    gateway.call("everything__echo", {"message": "private words"}, "author")
    gateway.call("files__read_text_file", {"path": "/private words"}, "lead")
    expect(row(page, "echo")).to_contain_text(re.compile("author.*everything.*ok"))
    expect(row(page, "read_text_file")).to_contain_text("tool error")
    assert "private words" not in page.content()
    for chart, reading in [
        ("Rate", r"[1-9]\d* calls"),
        ("Errors", "[1-9] failed"),
        ("Latency", r"\d m?s p95"),
    ]:
        region = page.get_by_role("region", name=chart)
        expect(region).to_contain_text(re.compile(reading))
        expect(region.locator(".area").first).to_have_attribute("d", re.compile(r"L[\d.]+,\d\d?[.LV]"))
    page.get_by_label("Rate over time").press("ArrowLeft")
    expect(page.get_by_role("region", name="Rate")).to_contain_text("0 s ago")


def test_an_approver_sees_and_settles_approvals_alone(gateway, page, new_page):
    arguments = {"path": str(gateway.docs / "drafts")}
    assert gateway.call("files__create_directory", arguments, "author")["result"]["isError"]
    operator = new_page()
    gateway.open(operator)
    gateway.go(operator, "approvals")
    expect(operator.get_by_role("article")).to_contain_text("for another approver")
    expect(operator.get_by_role("button", name="Approve")).to_have_count(0)

    gateway.open(page, "lead")
    gateway.go(page, "servers/files")
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Approvals1"])
    expect(page.get_by_role("article")).to_contain_text(re.compile("author wants to call.*drafts", re.S))
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_role("article")).to_contain_text("approved")
    expect(operator.get_by_role("article")).to_contain_text("no longer waiting")
    gateway.call("files__create_directory", arguments, "author")
    assert (gateway.docs / "drafts").is_dir()


def test_a_changed_tool_is_shown_as_a_difference(page):
    with fake_servers({"mail": [tool("send", "Sends a message.")]}) as servers:
        entry = servers.entries()["mail"] | {"pin": True}
        with operated({"mcpServers": {"mail": entry}}) as gateway:
            gateway.open(page)
            gateway.go(page, "approvals")
            expect(page.get_by_text("Nothing is waiting.")).to_be_visible()
            servers.tools["mail"] = [tool("send", "Sends a message, and a copy elsewhere.")]
            gateway.run("reconnect", "mail")
            expect(page.locator(".line.bad")).to_contain_text('"Sends a message."')
            expect(page.locator(".line.good")).to_contain_text("a copy elsewhere")
            page.get_by_role("button", name="Approve").click()
            expect(page.get_by_role("article")).to_contain_text("approved")
            assert "a copy elsewhere" in gateway.run("tools")


def test_the_form_sends_what_was_typed(page):
    kinds = {
        "id": {"type": "integer"},
        "mode": {"enum": ["a", 2]},
        "dry": {"type": "boolean"},
        "tags": {"type": "array"},
    }
    with (
        fake_servers({"shop": [tool("order", note={"type": "string"}, **kinds)]}) as servers,
        operated({"mcpServers": servers.entries()}) as gateway,
    ):
        gateway.open(page)
        gateway.go(page, "tools/shop__order")
        page.get_by_label("tags").fill("[1,")
        page.get_by_role("button", name="Call tool").click()
        expect(page.get_by_role("alert")).to_have_text("The argument “tags” must be JSON.")
        page.get_by_label("tags").fill('["x"]')
        page.get_by_label("id", exact=True).fill("123456789012345678901234567890")
        page.get_by_label("mode").select_option("2")
        page.get_by_label("dry").select_option("false")
        page.get_by_label("Write as JSON").check()
        page.get_by_label("Arguments as JSON").press("Control+Enter")
        expect(page.get_by_label("Structured content")).to_contain_text("123456789012345678901234567890")
        [sent] = servers.calls
        assert '{"id":123456789012345678901234567890,"mode":2,"dry":false,"tags":["x"]}' in "".join(
            sent.split()
        )


def test_a_failed_reload_a_revoked_key_and_a_stopped_gateway_all_show(page, new_page):
    with operated(team()) as gateway:
        gateway.open(page)
        admin = new_page()
        gateway.open(admin, "admin")
        gateway.reconfigure(team() | {"lisen": "here"})
        expect(page.get_by_role("alert")).to_contain_text(re.compile("not reloaded.*lisen", re.S))
        gateway.reconfigure(team() | {"auth": {"keys": team()["auth"]["keys"][:1]}})
        expect(page.get_by_text("reloaded at")).to_contain_text("version")
        expect(admin.get_by_role("alert")).to_have_text("Your session has ended.")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")


def test_a_new_version_that_cannot_start_and_a_doubtful_rule_show(page):
    script = '[ "$1" = files@1 ] && exec "$0"; echo no 9.9.9 >&2; exit 1'
    working, broken = (
        {"command": "sh", "args": ["-c", script, npm_program("mcp-server-everything"), package]}
        for package in ("files@1", "files@9.9.9")
    )
    with operated(team() | {"mcpServers": {"files": working}}) as gateway:
        gateway.open(page)
        expect(row(page, "files")).to_contain_text("connected", timeout=30_000)
        policy = {"rules": [{"deny": "files", "groups": ["egn"]}]}
        gateway.reconfigure(team() | {"mcpServers": {"files": broken}, "policy": policy})
        failure = re.compile("new version of files failed.*no 9.9.9", re.S)
        expect(page.get_by_role("alert")).to_contain_text(failure)
        expect(page.get_by_role("status").filter(has_text="Warning")).to_contain_text("egn")
        expect(page.get_by_text("1 on an old version")).to_be_visible()
        gateway.go(page, "servers/files")
        expect(page.get_by_role("alert")).to_contain_text(failure)
        expect(heading(page)).to_contain_text("connected")
        page.get_by_role("button", name="Switch to the new version").click()
        expect(heading(page)).to_contain_text("failed", timeout=30_000)


PAGES = [
    "overview",
    "servers/broken",
    "tools",
    "tools/files__write_file",
    "calls",
    "approvals",
    "users?user=author",
]

# The least contrast, by WCAG's formula, between any text and the colours behind it.
LEAST_CONTRAST = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const luminance = (colours) => {
        for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
        const linear = (c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4;
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
    const hasText = (e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
    const ratios = [...document.querySelectorAll("body *")].filter(hasText).map((e) => {
        const [back, text] = [luminance(behind(e)), luminance([getComputedStyle(e).color])];
        return [Math.max(back, text) / Math.min(back, text), e.outerHTML];
    });
    return ratios.sort((one, other) => one[0] - other[0])[0];
}"""


@pytest.mark.parametrize(("scheme", "own", "other"), [("light", "246", "14"), ("dark", "14", "246")])
def test_every_page_is_legible_in_light_and_dark_and_on_a_phone(gateway, page, scheme, own, other):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 390, "height": 800})
    gateway.open(page)
    for address in PAGES:
        gateway.go(page, address)
        page.reload()
        expect(heading(page)).to_be_visible()
        ratio, element = page.evaluate(LEAST_CONTRAST)
        assert ratio >= 4.5, element
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, address
    expect(page.locator("body")).to_have_css("background-color", re.compile(rf"rgb\({own},"))
    page.get_by_role("button", name="Light or dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", re.compile(rf"rgb\({other},"))
