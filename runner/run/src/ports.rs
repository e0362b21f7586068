//! Ports of the host's loopback that lead to servers in the tools zone.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use picket_image::ZoneHandle;
use picket_image::messages::network::Dial;
use picket_policy::Published;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Result, RunError};

/// By the host's port. Dropping an entry ends its connections.
#[derive(Default)]
pub(crate) struct Ports(Mutex<BTreeMap<u16, (Published, AbortOnDropHandle<()>)>>);

impl Ports {
    /// Returns why some could not be opened.
    pub async fn set(&self, wanted: &[Published], tools: Arc<dyn ZoneHandle>) -> Vec<RunError> {
        let unwanted: Vec<_> = self.0.lock().extract_if(.., |_, (port, _)| !wanted.contains(port)).collect();
        for (_, (_, task)) in unwanted {
            // The port is free only once the task has ended.
            task.abort();
            task.await.ok();
        }
        wanted.iter().filter_map(|port| self.open(*port, tools.clone()).err()).collect()
    }

    pub fn open(&self, port: Published, tools: Arc<dyn ZoneHandle>) -> Result<()> {
        let mut open = self.0.lock();
        if open.get(&port.host).is_some_and(|(known, _)| *known == port) {
            return Ok(());
        }
        let listen = |address: IpAddr| {
            let listener = std::net::TcpListener::bind((address, port.host))?;
            listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
        };
        let refused = |cause| RunError::Publish { port: port.host, cause };
        let mut listeners = vec![listen(Ipv4Addr::LOCALHOST.into()).map_err(refused)?];
        // A browser tries this one first for `localhost`, but not every machine has it.
        match listen(Ipv6Addr::LOCALHOST.into()) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Err(refused(cause)),
            listener => listeners.extend(listener.ok()),
        }
        let serving = listeners.into_iter().map(move |listener| serve(listener, port.zone, tools.clone()));
        let task = tokio::spawn(async move { drop(join_all(serving).await) });
        open.insert(port.host, (port, AbortOnDropHandle::new(task)));
        Ok(())
    }

    pub fn list(&self) -> Vec<Published> {
        self.0.lock().values().map(|(port, _)| *port).collect()
    }

    pub fn close(&self) {
        self.0.lock().clear();
    }
}

async fn serve(listener: TcpListener, port: u16, tools: Arc<dyn ZoneHandle>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn(carry(client, port, tools.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

/// With nothing listening in the zone, the client's connection is closed.
async fn carry(mut client: TcpStream, port: u16, tools: Arc<dyn ZoneHandle>) -> io::Result<()> {
    let link = tools.link().await.map_err(io::Error::other)?;
    let mut stream = link.open();
    client.set_nodelay(true)?;
    let dial = Dial { port, stream: stream.id() };
    let dialled = async { link.call(dial).await.map_err(io::Error::other) };
    tokio::try_join!(biased; dialled, tokio::io::copy_bidirectional(&mut client, &mut stream)).map(drop)
}
