//! A node port that goes from one Service to another. The server keeps the lowest for such choices.

use serde_json::{Value, json};

use crate::support::{
    Site,
    objects::{annotated, service},
};

fn exposed(name: &str, port: u16) -> Value {
    let mut service = service(name, json!({"app": "web"}));
    service["spec"]["type"] = "NodePort".into();
    service["spec"]["ports"][0]["nodePort"] = port.into();
    service
}

fn ports(site: &Site) -> Vec<Value> {
    site.column("services", "/spec/ports/0/nodePort")
}

#[test]
fn a_service_takes_over_the_node_port_of_one_that_is_pruned() {
    let site = Site::new("port-pruned");
    let pruning = |service: &Value| site.applying(&[service]).args(&["--prune"]);
    site.apply(&[&exposed("old", 30_011)]);
    let new = exposed("new", 30_011);
    site.refuse(&[&new]).says("already allocated");

    let pause = |value: &str| {
        let annotations = json!({"metadata": {"annotations": {"repot.dev/paused": value}}});
        site.ns.patch("services", "old", annotations);
    };
    pause("true");
    site.refuse_run(pruning(&new)).says("needs a node port of");
    pause("false");

    let output = pruning(&new).run().succeeded().omits("was removed");
    assert!(
        output.stdout.find("/new created").unwrap() < output.stdout.find("/old pruned").unwrap()
    );
    assert_eq!(site.names("services"), ["new"]);
    assert_eq!(ports(&site), [30_011]);
}

#[test]
fn a_service_takes_over_a_node_port_that_another_gives_up_in_any_wave() {
    let site = Site::new("port-moved");
    site.apply(&[&exposed("a", 30_012)]);
    site.apply(&[&exposed("a", 30_013), &exposed("b", 30_012)]);
    assert_eq!(ports(&site), [30_013, 30_012]);

    let late = annotated(&exposed("a", 30_014), "wave", "1");
    site.apply(&[&late, &exposed("b", 30_013)]);
    assert_eq!(ports(&site), [30_014, 30_013]);
    site.refuse(&[&late, &exposed("b", 30_014)])
        .says("already allocated");
}

#[test]
fn two_services_that_ask_for_one_port_or_address_block_their_revision() {
    let site = Site::new("port-twice");
    site.refuse(&[&exposed("a", 30_015), &exposed("b", 30_015)])
        .says("asks for the node port 30015 too");
    let [a, b] = ["a", "b"].map(|name| {
        let mut service = service(name, json!({"app": "web"}));
        service["spec"]["clusterIP"] = "10.96.0.77".into();
        service
    });
    site.refuse(&[&a, &b])
        .says("asks for the address 10.96.0.77 too");

    site.apply(&[&exposed("a", 30_015), &exposed("b", 30_016)]);
    site.refuse(&[&exposed("a", 30_016), &exposed("b", 30_015)])
        .says("already allocated to Service")
        .says("in an earlier commit");
    site.apply(&[&exposed("a", 30_017), &exposed("b", 30_015)]);
    site.apply(&[&exposed("a", 30_016), &exposed("b", 30_015)]);
    assert_eq!(ports(&site), [30_016, 30_015]);
}
