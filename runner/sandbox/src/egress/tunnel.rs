//! What goes through a tunnel. Its first bytes say whether it is TLS, HTTP or something else.

use std::io;
use std::sync::Arc;

use hyper::Version;
use picket_policy::{Endpoint, Host};
use rustls::server::Acceptor;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional_with_sizes};
use tokio_rustls::TlsAcceptor;

use super::dial::{Connection, Io};
use super::error::EgressError;
use super::exchange::Exchanges;
use super::gate::{Gate, Route};
use super::tls::HTTP_2;

const TLS_HANDSHAKE: u8 = 0x16;
const LARGEST_HELLO: usize = 64 << 10;
const UPLOAD_BUFFER: usize = 32 << 10;
const DOWNLOAD_BUFFER: usize = 128 << 10;

/// An admitted endpoint, and the connection to it. Nothing has been sent yet.
pub(super) struct Tunnel {
    route: Route,
    server: Connection,
}

#[derive(PartialEq)]
enum Protocol {
    Tls,
    Http(Version),
    Other,
}

impl Tunnel {
    pub async fn open(gate: &Gate, endpoint: &Endpoint) -> Result<Self, EgressError> {
        let route = gate.admit(endpoint, "https").await?;
        let server = gate.shared.dialer.tunnel(&route, &gate.shared.tls).await;
        let server = server.map_err(|cause| EgressError::Unreachable { endpoint: endpoint.clone(), cause })?;
        Ok(Self { server: gate.metered(&route, server), route })
    }

    /// Carries a connection to a forwarded port of the host's loopback, whatever it speaks.
    pub async fn forward(gate: &Gate, port: u16, mut client: Connection) -> Result<(), EgressError> {
        let endpoint = Endpoint { host: Host::loopback(), port };
        if !gate.forwards().contains(&port) {
            return Err(gate.refuse(&endpoint, "a forward", "the port is not in network.forward"));
        }
        if gate.policy().inspects(&endpoint) {
            return Err(gate.refuse(&endpoint, "a forward", "a method or path rule needs the proxy"));
        }
        splice(&mut client, &mut Self::open(gate, &endpoint).await?.server).await;
        Ok(())
    }

    /// Carries the tunnel to its end, or returns the connection on which its requests can be read.
    pub async fn carry(
        self,
        gate: &Arc<Gate>,
        client: Connection,
    ) -> Result<Option<(Connection, Exchanges)>, EgressError> {
        let (mut client, mut server) = (BufReader::new(client), BufReader::new(self.server));
        let endpoint = &self.route.endpoint().clone();
        let is_inspected = gate.policy().inspects(endpoint);
        // On the web's ports one address serves many names, so the name in TLS or HTTP must be seen.
        let may_be_opaque = !is_inspected && !matches!(endpoint.port, 80 | 443);
        let protocol = tokio::select! {
            first = client.fill_buf() => match first {
                Ok([]) | Err(_) => return Ok(None),
                Ok(first) => Protocol::of(first),
            },
            greeting = server.fill_buf(), if may_be_opaque => match greeting {
                Ok([]) | Err(_) => return Ok(None),
                Ok(_) => Protocol::Other,
            },
        };
        let read_on = |client: Connection, server, is_secure, version| {
            Some((client, Exchanges::in_tunnel(gate.clone(), self.route, Box::new(server), is_secure, version)))
        };
        match protocol {
            Protocol::Http(version) => return Ok(read_on(Box::new(client), server, false, version)),
            Protocol::Tls if is_inspected || !gate.secrets_for(endpoint).is_empty() => {
                let acceptor = TlsAcceptor::from(gate.shared.tls.impersonate(&endpoint.host)?);
                let client = acceptor.accept(client).await;
                let client = client.map_err(|cause| EgressError::ClientTls { endpoint: endpoint.clone(), cause })?;
                check_name(gate, endpoint, client.get_ref().1.server_name())?;
                let version =
                    if client.get_ref().1.alpn_protocol() == Some(HTTP_2) { Version::HTTP_2 } else { Version::HTTP_11 };
                return Ok(read_on(Box::new(client), server, true, version));
            }
            Protocol::Tls => {
                let hello = read_hello(&mut client).await;
                let (hello, name) =
                    hello.map_err(|_| gate.refuse(endpoint, "TLS", "its first message must be readable"))?;
                check_name(gate, endpoint, name.as_deref())?;
                let sent = server.write_all(&hello).await.and(server.flush().await);
                sent.map_err(|cause| EgressError::Unreachable { endpoint: endpoint.clone(), cause })?;
            }
            Protocol::Other if may_be_opaque => {}
            Protocol::Other => return Err(gate.refuse(endpoint, "a tunnel", "here it must carry TLS or HTTP")),
        }
        splice(&mut client, &mut server).await;
        Ok(None)
    }
}

impl Protocol {
    fn of(first: &[u8]) -> Self {
        match first {
            [TLS_HANDSHAKE, ..] => Self::Tls,
            [b'S', b'S', b'H', b'-', ..] => Self::Other,
            [b'P', b'R', b'I', b' ', ..] => Self::Http(Version::HTTP_2),
            [byte, ..] if byte.is_ascii_alphabetic() || byte.is_ascii_whitespace() => Self::Http(Version::HTTP_11),
            _ => Self::Other,
        }
    }
}

/// The bytes of a TLS ClientHello, however it is split, and the server name in it.
async fn read_hello(client: &mut impl Io) -> io::Result<(Vec<u8>, Option<String>)> {
    let (mut acceptor, mut hello) = (Acceptor::default(), Vec::new());
    loop {
        let known = hello.len();
        hello.reserve(4096);
        if known > LARGEST_HELLO || client.read_buf(&mut hello).await? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut fresh = &hello[known..];
        while !fresh.is_empty() {
            acceptor.read_tls(&mut fresh)?;
            if let Some(accepted) = acceptor.accept().map_err(|(cause, _)| io::Error::other(cause))? {
                let name = accepted.client_hello().server_name().map(str::to_owned);
                return Ok((hello, name));
            }
        }
    }
}

/// TLS names no server when the client dials an address.
fn check_name(gate: &Gate, endpoint: &Endpoint, name: Option<&str>) -> Result<(), EgressError> {
    match name {
        Some(name) if name.parse::<Host>().is_ok_and(|named| named == endpoint.host) => Ok(()),
        None if endpoint.host.address().is_some() => Ok(()),
        _ => {
            let what = format!("TLS for {}", name.unwrap_or("no name"));
            Err(gate.refuse(endpoint, &what, "its server name must be the allowed host"))
        }
    }
}

/// Copies both ways until both have ended. A broken connection ends the other, which is all that a peer can be told.
pub(super) async fn splice(client: &mut impl Io, server: &mut impl Io) {
    copy_bidirectional_with_sizes(client, server, UPLOAD_BUFFER, DOWNLOAD_BUFFER).await.ok();
}
