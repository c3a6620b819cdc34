//! Loopback ports that parallel labs cannot both pick.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ephemeral range, so no outgoing connection takes the port of a stopped server.
const PORTS: Range<u16> = 21000..29000;

/// A TCP port, reserved by holding the UDP port of the same number. That lock holds across
/// processes and users, and leaves no file.
pub struct Port {
    address: SocketAddr,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        PORTS
            .into_iter()
            .find_map(|number| Self::take(number).ok())
            .with_context(|| format!("no free port in {PORTS:?}"))
    }

    fn take(number: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let lock = UdpSocket::bind(address)?;
        // The probe does not listen: a child that another thread is spawning keeps a copy of it
        // until its exec, and a listening copy would keep the server out.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self {
            address,
            _lock: lock,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
