//! `keyvouch ssh-proxy`, the ProxyCommand of the generated config: it asks for a short grant, and
//! then joins ssh to the node.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::{Account, Name, PublicKey};
use keyvouch_api::ssh::{Address, Ask};

use super::connection::Connection;
use super::fresh::{Keys, Terms};
use super::login::attend;
use super::signals::Signals;
use crate::output::note;
use crate::{Global, Session};

/// How long a service that does not answer holds up a login with a standing key.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Proxy {
    cluster: Name,
    node: Name,
    #[arg(long)]
    account: Account,
    /// [default: the key that signed in]
    #[arg(long)]
    public_key: Option<PublicKey>,
    /// Where to connect without a short grant, for a standing one to be tried
    #[arg(long = "else", value_name = "HOST:PORT")]
    otherwise: Option<Address>,
    #[command(flatten)]
    terms: Terms,
}

impl Proxy {
    pub(super) fn run(self, global: &Global) -> Result<i32> {
        let Self { cluster, node, account, public_key, otherwise, terms } = self;
        let ask = Ask {
            cluster: Some(cluster),
            nodes: vec![node],
            public_key,
            ..terms.ask(Some(&account))
        };
        let without_grant = |error: anyhow::Error| match &otherwise {
            Some(address) => {
                note(format!("warning: no short grant: {error:#}"));
                carry(address)
            }
            None => Err(error),
        };
        let session = match Session::open(global) {
            Ok(session) => session,
            Err(error) => return without_grant(error),
        };
        let mut keys = Keys::new(session.client()?)?;
        let route = match keys.ask_for_own(ask, PATIENCE) {
            Ok(mut granted) => granted.routes.pop().context("the service granted nothing")?,
            Err(error) => return without_grant(error),
        };
        let connection = Connection::new(&route)?;
        let Some(words) = connection.through_jumps(route.jumps.len(), &keys.jump.file)? else {
            return carry(&route.target.host.address);
        };
        let status =
            attend(Command::new("ssh").args(&words[1..]), &connection, &Signals::catch()?)?;
        connection.refusal().map_or(Ok(status), |refusal| Err(refusal.into()))
    }
}

/// Copies between the standard streams and the address, until the other end closes.
fn carry(address: &Address) -> Result<i32> {
    let stream = TcpStream::connect((address.host(), address.port()));
    let stream = stream.with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    let outward = stream.try_clone()?;
    std::thread::spawn(move || {
        pump(std::io::stdin(), &outward);
        outward.shutdown(Shutdown::Write)
    });
    // Not through `Stdout`, which holds back all that follows a newline.
    pump(&stream, File::from(std::io::stdout().as_fd().try_clone_to_owned()?));
    Ok(0)
}

/// Not `io::copy`, whose `splice` keeps a pipe locked while it waits for the socket.
fn pump(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..size]).is_err() {
            return;
        }
    }
}
