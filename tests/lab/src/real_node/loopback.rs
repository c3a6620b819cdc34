//! Services through which pods reach servers that listen on loopback.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::isolation::NODE_ADDRESS;
use crate::Lab;
use crate::api::collection;
use crate::object::Object;

/// The API server makes its own Service, but gives it no endpoint.
pub(super) async fn publish_api_server(lab: &Lab) -> Result<()> {
    let kubeconfig: Value = serde_json::from_slice(&fs::read(lab.kubeconfig())?)?;
    let url = kubeconfig.text("/clusters/0/cluster/server");
    let server = url.strip_prefix("https://").context("no API server")?;
    add_endpoint(lab, "kubernetes", "https", server).await
}

/// Returns the URL that stands for `url` in a pod.
pub(super) async fn publish_http(lab: &Lab, name: &str, url: &str) -> Result<String> {
    let server = url.strip_prefix("http://").context("it is no HTTP URL")?;
    let ports = json!([{"name": "http", "port": 80}]);
    let service = json!({"metadata": {"name": name}, "spec": {"ports": ports}});
    let services = collection("services", Some("default"));
    lab.api.create(&services, &service).await?;
    add_endpoint(lab, name, "http", server).await?;
    Ok(format!("http://{name}.default.svc"))
}

/// Gives a Service an endpoint on the node, which passes connections on until the lab ends.
async fn add_endpoint(lab: &Lab, service: &str, port: &str, server: &str) -> Result<()> {
    let listener = TcpListener::bind((NODE_ADDRESS, 0)).await?;
    let slice = json!({
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NODE_ADDRESS]}],
        "ports": [{"name": port, "port": listener.local_addr()?.port()}],
    });
    let slices = collection("discovery.k8s.io/v1/endpointslices", Some("default"));
    lab.api.create(&slices, &slice).await?;
    tokio::spawn(accept(listener, server.to_owned()));
    Ok(())
}

async fn accept(listener: TcpListener, server: String) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(pass_on(client, server.clone()));
    }
}

async fn pass_on(mut client: TcpStream, server: String) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
