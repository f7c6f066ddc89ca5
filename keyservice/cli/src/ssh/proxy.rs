//! `keyvouch ssh-proxy`, the ProxyCommand in the generated ssh config. Unless there is a standing
//! grant it requests a short one, and then connects ssh to the node.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use keylist::{Account, Name, PublicKey};
use keyvouch_api::ssh::{Address, Ask};

use super::connection::{SshConnection, ssh};
use super::fresh_keys::{FreshKeys, ShortGrantArgs};
use super::login::run_in_foreground;
use super::own_keys::OwnKeys;
use super::signals::Signals;
use crate::output::warn;
use crate::session::Session;

/// How long to wait for a short grant before trying the login with an existing grant.
const SERVICE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct SshProxyCommand {
    cluster: Name,
    node: Name,
    #[arg(long)]
    account: Account,
    /// The key to grant [default: the key that you signed in with]
    #[arg(long)]
    public_key: Option<PublicKey>,
    /// The address to connect to if no short grant is given, so that ssh can try existing grants
    #[arg(long = "else", value_name = "HOST:PORT")]
    otherwise: Option<Address>,
    #[command(flatten)]
    grant_args: ShortGrantArgs,
}

impl SshProxyCommand {
    pub fn run(self, session: &Session) -> Result<i32> {
        let Self { cluster, node, account, public_key, otherwise, grant_args } = self;
        let named = public_key.as_ref().map(PublicKey::fingerprint);
        let ask = Ask {
            cluster: Some(cluster),
            nodes: vec![node],
            public_key,
            ..grant_args.ask(Some(&account))
        };
        let without_grant = |error: anyhow::Error| match &otherwise {
            Some(address) => {
                warn(format!("no short grant: {error:#}"));
                relay(address)
            }
            None => Err(error),
        };
        let client = match session.client() {
            Ok(client) => client,
            Err(error) => return without_grant(error),
        };
        let (mut own, mut keys) = (OwnKeys::gather(client, None)?, FreshKeys::new(client)?);
        let mut own_keys = own.fingerprints();
        own_keys.retain(|key| Some(*key) == named.or(client.endpoint.key));
        let mut granted = match keys.request_grants(Ask { own_keys, ..ask }, SERVICE_TIMEOUT) {
            Ok(granted) => granted,
            Err(error) => return without_grant(error),
        };
        let route = granted.routes.pop().context("the service granted nothing")?;
        let jump_key = granted.standing_key.map(|key| own.identity(key)).transpose()?;
        let jump_key = jump_key.unwrap_or(keys.jump.file.path.clone());
        let connection = SshConnection::new(&route)?;
        let Some(words) = connection.through_jumps(route.jumps.len(), &jump_key)? else {
            return relay(&route.target.host.address);
        };
        let signals = Signals::catch()?;
        let status = run_in_foreground(ssh().args(&words[1..]), &connection, &signals)?;
        connection.refusal().map_or(Ok(status), |refusal| Err(refusal.into()))
    }
}

/// Copies between the standard streams and the address, until the other end closes.
fn relay(address: &Address) -> Result<i32> {
    let stream = TcpStream::connect((address.host(), address.port()));
    let stream = stream.with_context(|| format!("cannot connect to {address}"))?;
    stream.set_nodelay(true)?;
    let outward = stream.try_clone()?;
    std::thread::spawn(move || {
        copy_stream(std::io::stdin(), &outward);
        outward.shutdown(Shutdown::Write)
    });
    // Bypass `Stdout`, which is line-buffered and would delay the bytes after the last newline.
    copy_stream(&stream, File::from(std::io::stdout().as_fd().try_clone_to_owned()?));
    Ok(0)
}

/// Copies until EOF or an error. `io::copy` would `splice`, which locks a pipe while it waits.
fn copy_stream(mut from: impl Read, mut to: impl Write) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        if to.write_all(&buffer[..size]).is_err() {
            return;
        }
    }
}
