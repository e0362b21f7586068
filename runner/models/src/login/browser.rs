//! The browser's way back: to a port on the host's loopback, or pasted by the user when it is on another machine.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::{FlowError, LoginUi};

const PATIENCE: Duration = Duration::from_secs(600);
const HEAD_LIMIT: u64 = 64 << 10;
const PASTE: &str = "If the browser is on another machine, paste the address that it ends on:";

pub struct Callback {
    pub url: Url,
    listener: TcpListener,
}

impl Callback {
    pub async fn listen(port: u16, path: &str) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let url = Url::parse(&format!("http://{}{path}", listener.local_addr()?)).map_err(io::Error::other)?;
        Ok(Self { url, listener })
    }

    /// Sends the user to `page`, and gives the code that comes back with `state`.
    pub async fn code(&self, page: &Url, state: Option<&str>, ui: &dyn LoginUi) -> Result<String, FlowError> {
        Ok(field(&self.answer(page, state, ui).await?, "code").unwrap_or_default())
    }

    /// [`Self::code`], with the whole address that the browser was sent to.
    pub async fn answer(&self, page: &Url, state: Option<&str>, ui: &dyn LoginUi) -> Result<Url, FlowError> {
        ui.tell(format!("Open this address to log in: {page}"));
        let pasted = async {
            loop {
                let text = ui.ask(PASTE.into(), Vec::new()).await.ok_or(FlowError::Abandoned)?;
                match Url::parse(text.trim()).ok().and_then(|url| self.outcome(&url, state)) {
                    Some(outcome) => return outcome,
                    None => ui.tell(format!("That address is not this login's. It begins with {}", self.url)),
                }
            }
        };
        let late = tokio::time::sleep(PATIENCE);
        tokio::pin!(pasted, late);
        // A browser opens connections that it never uses, so none may hold up the others.
        let mut visits = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => visits.push(self.visit(accepted?.0, state)),
                Some(visit) = visits.next() => if let Some(outcome) = visit { return outcome },
                outcome = &mut pasted => return outcome,
                () = &mut late => return Err(FlowError::Abandoned),
            }
        }
    }

    async fn visit(&self, mut stream: TcpStream, state: Option<&str>) -> Option<Result<Url, FlowError>> {
        let mut lines = BufReader::new((&mut stream).take(HEAD_LIMIT)).lines();
        let first = lines.next_line().await.ok()??;
        while !lines.next_line().await.ok()??.is_empty() {}
        let outcome = self.outcome(&self.url.join(first.split(' ').nth(1)?).ok()?, state);
        let (status, text) = match outcome {
            Some(_) => ("200 OK", "Picket has the answer. Go back to the terminal."),
            None => ("404 Not Found", "This is not the login that Picket waits for."),
        };
        let head = format!("HTTP/1.1 {status}\r\ncontent-type: text/plain\r\nconnection: close");
        // The code counts even if the browser has gone.
        stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{text}", text.len()).as_bytes()).await.ok();
        outcome
    }

    /// `None` when `url` is no answer to this login.
    fn outcome(&self, url: &Url, state: Option<&str>) -> Option<Result<Url, FlowError>> {
        let field = |name| field(url, name);
        if url.path() != self.url.path() || state.is_some_and(|state| field("state").as_deref() != Some(state)) {
            return None;
        }
        field("code")
            .map(|_| Ok(url.clone()))
            .or_else(|| Some(Err(FlowError::Refused(field("error_description").or(field("error"))?))))
    }
}

fn field(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
