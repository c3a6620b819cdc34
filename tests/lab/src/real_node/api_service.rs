//! The `kubernetes` Service, through which pods reach an API server that listens on loopback.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use super::isolation::NODE_ADDRESS;
use crate::Lab;
use crate::api::collection;
use crate::object::Object;

/// Gives the Service an endpoint on the node, which passes connections on until the lab ends.
pub(super) async fn open(lab: &Lab) -> Result<()> {
    let kubeconfig: Value = serde_json::from_slice(&fs::read(lab.kubeconfig())?)?;
    let url = kubeconfig.text("/clusters/0/cluster/server");
    let server = url.strip_prefix("https://").context("no API server")?;
    let listener = TcpListener::bind((NODE_ADDRESS, 0)).await?;
    let slice = json!({
        "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NODE_ADDRESS]}],
        "ports": [{"name": "https", "port": listener.local_addr()?.port()}],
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
