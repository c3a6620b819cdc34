//! `repot ui`, in a real browser.

use std::io::Read;

use lab::{browse, wait_for};
use serde_json::json;

use crate::support::{Repot, Running, Site, Tenant, http, objects::config_map, redis::Redis};

const MARKUP: &str = "<img src=x onerror=alert(1)></td><script>document.title='x'</script>";

/// The address and the path of the URL that it prints.
fn printed(ui: &mut Running) -> (String, String) {
    let url = ui.address();
    let (address, path) = url.split_at(url.find('/').expect("the URL has no token"));
    (address.to_owned(), path.to_owned())
}

#[test]
fn the_page_shows_a_migration_as_it_goes_and_markup_stays_text() {
    let tenant = Tenant::new("ui");
    tenant.push(&Redis::new().text());
    let _controller = tenant.start(&json!({}));
    let mut ui = tenant
        .site
        .repot(&["ui", "--listen", "127.0.0.1:0"])
        .spawn();
    let (address, root) = printed(&mut ui);
    let request = format!("GET {root}data HTTP/1.0\r\nHost: localhost\r\n\r\n");
    let data = || http::send(&address, request.as_bytes()).1;
    let page = || browse(&format!("http://{address}{root}"), &[]).unwrap();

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
fn the_page_is_for_whoever_has_its_url_on_loopback_and_only_reads() {
    Repot::new(&["ui", "--listen", "0.0.0.0:0"])
        .run()
        .exited(2)
        .says("127.0.0.1");
    let site = Site::new("ui-host");
    let mut ui = site.repot(&["ui", "--listen", "127.0.0.1:0"]).spawn();
    let (address, root) = printed(&mut ui);
    let (_, other) = printed(&mut site.repot(&["ui", "--listen", "127.0.0.1:0"]).spawn());
    let (token, here) = (root.trim_matches('/'), "Host: localhost");
    assert!(token.len() >= 32, "{token}");
    for (line, header, code) in [
        (format!("GET {root}data"), &*format!("Host: {address}"), 200),
        (format!("GET /{token}"), here, 307),
        (
            format!("GET {root}data"),
            "Host: 127.0.0.1.example.com",
            421,
        ),
        (format!("GET {root}"), "Accept: */*", 421),
        (format!("POST {root}data"), here, 405),
        ("GET /".to_owned(), here, 403),
        ("GET /data".to_owned(), here, 403),
        ("GET //data".to_owned(), here, 403),
        (format!("GET {other}data"), here, 403),
        (format!("GET /{}/data", &token[..8]), here, 403),
    ] {
        let request = format!("{line} HTTP/1.0\r\n{header}\r\n\r\n");
        let (status, body) = http::send(&address, request.as_bytes());
        assert_eq!((status, body.contains(token)), (code, false), "{request}");
    }

    let request = format!("GET {root} HTTP/1.0\r\n{here}\r\n\r\n");
    let mut answer = String::new();
    let mut stream = http::begin(&address, request.as_bytes());
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("referrer-policy: no-referrer"), "{answer}");
    assert!(!answer.contains("set-cookie"), "{answer}");
}

#[test]
fn the_page_has_each_object_with_its_health_and_its_difference_from_git() {
    let site = Site::new("ui-tree");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hunter2"}});
    let redis = Redis::new()
        .with(secret)
        .with(config_map("a", json!({"k": "1"})));
    site.apply(&redis.objects());
    site.ns
        .patch("configmaps", "a", json!({"data": {"k": MARKUP}}));
    site.ns
        .patch("secrets", "s", json!({"stringData": {"k": "hunter3"}}));
    site.ns.delete("services", "redis", "Background");
    let mut ui = site.repot(&["ui", "--listen", "127.0.0.1:0"]).spawn();
    let (address, root) = printed(&mut ui);
    let (writes, page) = (
        site.writes().len(),
        browse(&format!("http://{address}{root}"), &[]).unwrap(),
    );
    let row = |kind: &str, name: &str, badge: &str| {
        format!(
            r#"{kind} {}/{name} <span class="badge {badge}">"#,
            site.ns.name()
        )
    };
    for text in [
        row("StatefulSet", "redis", "ready"),
        row("Pod", "redis-2", "ready"),
        row("PersistentVolumeClaim", "data-redis-0", "ready"),
        row("Service", "redis", "missing"),
        "Differs".to_owned(),
        "&lt;img src=x".to_owned(),
        "*** (old)".to_owned(),
    ] {
        assert!(page.contains(&text), "no {text} in {page}");
    }
    assert!(
        !page.contains("<img") && !page.contains("hunter") && !page.contains("aHVudGVy"),
        "{page}"
    );
    assert_eq!(site.writes().len(), writes);
}
