//! `repot ui`, in a real browser.

use lab::{browse, wait_for};
use serde_json::json;

use crate::support::{Repot, Site, Tenant, http, objects::config_map, redis::Redis};

const MARKUP: &str = "<img src=x onerror=alert(1)></td><script>document.title='x'</script>";

#[test]
fn the_page_shows_a_migration_as_it_goes_and_markup_stays_text() {
    let tenant = Tenant::new("ui");
    tenant.push(&Redis::new().text());
    let _controller = tenant.start(&json!({}));
    let mut ui = tenant
        .site
        .repot(&["ui", "--listen", "127.0.0.1:0"])
        .spawn();
    let address = ui.address();
    let data = || http::send(&address, b"GET /data HTTP/1.0\r\nHost: localhost\r\n\r\n").1;
    let page = || browse(&format!("http://{address}/"), &[]).unwrap();

    let stuck = Redis::new().size("2Gi").image("redis:broken").orphan();
    tenant
        .repository
        .push(MARKUP, &[("app.yaml", &stuck.text())]);
    wait_for("the timeline", || {
        data().contains(r#""ready":false"#).then_some(())
    });
    let live = page();
    for text in [
        "under way",
        "delete it and keep its pods",
        r#"<li class="next">roll its pods"#,
        "redis endpoints",
        "redis-2",
        r#"class="down""#,
        "data-redis-0",
        "&lt;img src=x",
    ] {
        assert!(live.contains(text), "no {text} in {live}");
    }

    tenant.wait_until(&tenant.push(&stuck.image("redis:8").text()), "success");
    tenant.push(&config_map("a", json!({MARKUP: 1})).to_string());
    tenant.wait_for_reason("app", "NotApplied", "onerror");
    let done = page();
    for text in [
        "done in",
        r#"class="restarted""#,
        r#"class="grown""#,
        "Overtaken",
        "not applied",
        "<title>repot</title>",
    ] {
        assert!(done.contains(text), "no {text} in {done}");
    }
    assert!(!done.contains("<img"), "{done}");
    ui.signal("INT");
    ui.finish().succeeded();
}

#[test]
fn the_page_is_for_loopback_alone_and_only_reads() {
    Repot::new(&["ui", "--listen", "0.0.0.0:0"])
        .run()
        .exited(2)
        .says("127.0.0.1");
    let site = Site::new("ui-host");
    let mut ui = site.repot(&["ui", "--listen", "127.0.0.1:0"]).spawn();
    let address = ui.address();
    for (head, code) in [
        (format!("GET /data HTTP/1.0\r\nHost: {address}"), 200),
        (
            "GET /data HTTP/1.0\r\nHost: 127.0.0.1.example.com".to_owned(),
            421,
        ),
        ("GET / HTTP/1.0".to_owned(), 421),
        ("POST /data HTTP/1.0\r\nHost: localhost".to_owned(), 405),
    ] {
        assert_eq!(
            http::send(&address, format!("{head}\r\n\r\n").as_bytes()).0,
            code,
            "{head}"
        );
    }
}
