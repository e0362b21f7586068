//! The relay: a zone's only way to the network. Each connection to one of its ports becomes a stream to the host.

use serde::{Deserialize, Serialize};
use ts_rs::TS;

/// Starts the relay on the zone's loopback, or brings it up to date. The reply has a line for each port that could not be opened.
#[derive(Debug, Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct StartRelay {
    pub proxy_port: u16,
    pub forwards: Vec<u16>,
    pub roots: Roots,
}

/// Certificates that the zone's programs should trust beside the image's own.
#[derive(Debug, Serialize, TS)]
pub struct Roots {
    /// Where the guest writes the whole bundle.
    pub path: String,
    /// `None` while the zone has no network.
    pub pem: Option<String>,
}

/// The header of a stream that the relay opens.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(tag = "to", rename_all = "camelCase")]
pub enum Relayed {
    Proxy,
    Forward { port: u16 },
}

/// Starts to relay what git asks of the host, each request on a stream of its own.
#[derive(Debug, Serialize, TS)]
pub struct TakeRequests {}

/// The header of such a stream.
#[derive(Clone, Copy, Debug, Deserialize, TS)]
#[serde(tag = "to", rename_all = "camelCase")]
pub enum FileRequest {
    Workspace,
}

/// Joins the stream to a port of the zone's loopback. The reply comes when both have ended.
#[derive(Debug, Serialize, TS)]
pub struct Dial {
    pub port: u16,
    pub stream: u32,
}

messages! {
    requests {
        "network.start": StartRelay => Vec<String>,
        "network.takeRequests": TakeRequests => (),
        "network.dial": Dial => (),
    }
    types { Relayed, FileRequest }
}
