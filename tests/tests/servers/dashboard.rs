//! The dashboard, worked by keyboard in a real browser.

use squall_tests::squall;

use crate::browser::Browser;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn an_operator_finds_the_bottleneck_reads_the_errors_and_acts() {
    let cluster = squall!().cluster().with_http().start();
    cluster.ok(&["submit", env!("CARGO_BIN_EXE_fixtures"), "--", "watched"]);
    let stuck = "{name: stuck, kind: batch, command: ['true'], placement: {labels: {zone: moon}}}";
    cluster.ok(&["submit", &cluster.write("stuck/job.yaml", stuck)]);
    let mut ui = cluster.spawn(&["ui", "--no-browser"]);
    ui.wait_for_text("Ctrl-C");
    let mut browser = Browser::start();
    browser.open(ui.stdout().trim());
    browser.wait_for_text("td", "stuck");

    browser.choose("nav a", "Cluster");
    browser.wait_for_text("td", "agent-0");
    browser.choose("nav a", "Tenants");
    browser.wait_for_text("td", "no node has the labels zone=moon");
    browser.wait_for_text("td", "borrowed");
    browser.choose("nav a", "Jobs");
    browser.wait_for_text("h1", "Jobs");
    browser.press("Tab");
    browser.write("fix");
    browser.wait_until("document.querySelectorAll('tbody tr').length === 1");
    browser.choose("td a", "fixture");

    browser.wait_for_text(".box.bottleneck .name", "slow");
    browser.wait_for_text(".tile.bad", "Failed");
    browser.wait_until("document.querySelectorAll('.rate').length === 3");
    browser.wait_until("document.querySelectorAll('.chart path[d*=L]').length === 5");
    browser.choose("button", "Go to the bottleneck");
    browser.press("ArrowLeft");
    browser.wait_for_text(".box:focus .name", "relay");
    browser.choose("aside button", "Sample");
    browser.wait_for_text("aside pre", r#""tuple":{"n":"#);
    for (tab, place) in [("Errors", ".error p"), ("Logs", ".log div")] {
        browser.choose(".tabs button", tab);
        browser.wait_for_text(place, MARKUP);
        assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    }

    browser.choose("button", "Rebalance…");
    browser.press("Tab");
    browser.write("3");
    browser.press("Enter");
    browser.wait_for_text("[role=status]", "Rebalanced");
    assert_eq!(cluster.status("fixture")["components"]["numbers"]["tasks"], 3);
    browser.choose("button", "Deactivate");
    browser.choose(".tabs button", "Events");
    browser.wait_for_text(".timeline li", "deactivated");
    browser.choose("button", "Kill…");
    browser.press("Enter");
    browser.wait_for_text(".summary", "killed");
    assert_eq!(browser.complaints, [""; 0]);

    // At a manager's own address, with a token that can only look.
    let token =
        cluster.token(&["--for", "http", "--tenant", "default", "--read-only", "--name", "t"]);
    browser.open(&format!("{}/#/jobs/default/stuck", cluster.managers[0].api().url));
    browser.wait_until("document.activeElement.type === 'password'");
    browser.write(&token);
    browser.press("Enter");
    browser.wait_for_text(".notice", "zone=moon");
    assert_eq!(browser.evaluate("document.body.textContent.includes('Kill')"), false);
    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.prefer(scheme);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
    cluster.ok(&["token", "revoke", "t"]);
    browser.wait_for_text("[role=alert]", "revoked");
}

#[test]
fn a_hundred_components_are_drawn_apart_and_large_enough_to_read() {
    let cluster = squall!().cluster().with_http().start();
    let mut manifest =
        "name: wide\nspouts: {c0: {use: generate, with: {rate: 2}}}\nbolts:".to_owned();
    for n in 1..100 {
        let inputs =
            format!("[{{from: c{}}}{}]", n / 3, if n % 25 == 0 { ", {from: c0}" } else { "" });
        manifest += &format!("\n  c{n}: {{use: project, with: {{fields: [n]}}, inputs: {inputs}}}");
    }
    cluster.ok(&["submit", &cluster.write("wide/job.yaml", manifest)]);
    let token = cluster.token(&["--for", "http", "--tenant", "default"]);
    let mut browser = Browser::start();
    browser.open(&format!("{}/#token={token}", cluster.managers[0].api().url));
    browser.choose("td a", "wide");
    browser.wait_until("document.querySelectorAll('.box').length === 100");
    let unreadable = "
        const all = [...document.querySelectorAll('.frame')].map(it => it.getBoundingClientRect());
        const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        all.filter(a => a.width < 110 || all.some(b => a !== b && meet(a, b))).length";
    assert_eq!(browser.evaluate(unreadable), 0);
    browser.choose("button", "Next");
    browser.wait_for_text(".pager", "51–100 of 100");
    assert_eq!(browser.complaints, [""; 0]);
}
