//! Opens a report in headless Chromium.

use std::process::Command;

use super::{Output, Place, assert_holds_all};

/// What the browser has made of the report, once `script` has run in it.
pub fn in_browser(place: &Place, script: &str) -> String {
    let page = place.read("report.html");
    place.write(
        "driven.html",
        format!("{page}<script>{script}; document.body.dataset.driven = 'yes'</script>"),
    );
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--dump-dom",
    ]);
    browser.args([
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    let is_root = std::os::unix::fs::MetadataExt::uid(&place.path("").metadata().unwrap()) == 0;
    browser.args(is_root.then_some("--no-sandbox")).arg(format!(
        "--user-data-dir={}",
        place.path("browser").display()
    ));
    let dom = Output::of(browser.arg(place.path("driven.html")))
        .exits(0)
        .stdout;
    let drawn = dom.split("<script").next().unwrap().to_owned();
    assert_holds_all(&drawn, &["data-drawn-at", "data-driven"]);
    drawn
}
