//! `keyvouch login --sso`: has a browser sign in at the identity provider, and sets up a first key.

use std::io::{BufRead, BufReader, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keylist::Span;
use keyvouch_api::people::{Person, PersonKey, RegisterKey};
use keyvouch_api::sign_ins::{NewSignIn, REGISTER};
use keyvouch_api::sso::{AskSso, CollectSso, LINK, SsoCollected, SsoRequest};

use crate::client::{ApiClient, is_outage};
use crate::console;
use crate::output::note;
use crate::signer::UserKey;
use crate::time::now;

const PAUSE: Duration = Duration::from_millis(100);
/// The service is asked after this many pauses.
const PAUSES_PER_POLL: usize = 10;

/// With `key`, the provider's account is linked to the person whom that key is registered on, if any.
pub fn sign_in(
    client: &ApiClient,
    key: Option<&UserKey>,
    ttl: Option<Span>,
    may_open: bool,
) -> Result<NewSignIn> {
    let browser = console::browser().filter(|_| may_open);
    let listener =
        browser.as_ref().map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).transpose()?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let user = std::env::var("USER").map(|user| format!("{user}@")).unwrap_or_default();
    let ask = AskSso {
        machine: format!("{user}{host}").parse().ok(),
        port: listener
            .as_ref()
            .map(TcpListener::local_addr)
            .transpose()?
            .map(|address| address.port()),
        ttl,
        proof: key.map(|key| key.prove(client, LINK)).transpose()?,
    };
    let request: SsoRequest = client.post(&["sso", "requests"], &ask)?;
    let url = client.page_url(&request.path)?;
    match (browser, &request.code) {
        (Some(browser), _) if !console::open(&browser, &url) => {
            return sign_in(client, key, ttl, false);
        }
        (_, Some(code)) => {
            note(format!("In a browser on any machine, open {url} and type the code {code}"))
        }
        (_, None) => {
            note(format!("Opening {url}"));
            note("If the browser is on another machine, start again with --no-open.");
        }
    }
    wait(client, &request, listener)
}

fn wait(
    client: &ApiClient,
    request: &SsoRequest,
    listener: Option<TcpListener>,
) -> Result<NewSignIn> {
    listener.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    let mut returned = None;
    let mut pauses = 0;
    loop {
        std::thread::sleep(PAUSE);
        pauses += 1;
        let visit = listener.as_ref().and_then(|listener| Visit::read(listener.accept().ok()?.0));
        if let Some(visit) = &visit {
            returned = Some(visit.returned.clone());
        } else if pauses % PAUSES_PER_POLL != 0 {
            continue;
        }
        let collect = CollectSso { secret: request.secret.clone(), returned: returned.clone() };
        let outcome = client
            .post(&["sso", "requests", "collect"], &collect)
            .map(|SsoCollected { sign_in }| sign_in);
        if let Some(visit) = visit {
            visit.answer(match &outcome {
                Ok(Some(new)) => {
                    format!("Signed in as {}. You can close this page.", new.sign_in.person)
                }
                Ok(None) => "This is not the sign-in that the terminal waits for.".into(),
                Err(error) => format!("Not signed in: {error}"),
            });
        }
        match outcome {
            Ok(Some(new)) => return Ok(new),
            Err(error)
                if !is_outage(&error) || returned.is_some() || now() > request.expires_at =>
            {
                return Err(error);
            }
            _ => {}
        }
    }
}

/// The browser's request to our port.
struct Visit {
    stream: TcpStream,
    returned: String,
}

impl Visit {
    /// Returns `None` for any other request, such as one for an icon.
    fn read(stream: TcpStream) -> Option<Self> {
        stream
            .set_nonblocking(false)
            .and(stream.set_read_timeout(Some(Duration::from_secs(1))))
            .ok()?;
        let lines = BufReader::new((&stream).take(64 * 1024)).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let returned =
            head.first()?.strip_prefix("GET /?returned=")?.split([' ', '&']).next()?.into();
        Some(Self { stream, returned })
    }

    fn answer(mut self, text: String) {
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\nConnection: close";
        let _ = write!(self.stream, "{head}\r\nContent-Length: {}\r\n\r\n{text}", text.len());
    }
}

/// Registers `given`. With none given, offers a person who has no key to register or make one.
pub fn set_up_key(client: &ApiClient, person: &Person, given: Option<UserKey>) -> Result<()> {
    let key = match given {
        Some(key) if person.keys.iter().any(|own| Some(own.fingerprint) == key.fingerprint) => {
            return Ok(());
        }
        None if !person.keys.is_empty() => return Ok(()),
        None => choose_key()?,
        given => given,
    };
    let Some(key) = key else {
        note("You have no key yet. Register one with `keyvouch person key add KEY`.");
        return Ok(());
    };
    let request = RegisterKey {
        public_key: None,
        proof: Some(key.prove(client, REGISTER)?),
        note: key.comment.clone(),
    };
    let registered: PersonKey = client
        .post(&["people", person.name.as_str(), "keys"], &request)
        .with_context(|| format!("you are signed in, but {key} was not registered"))?;
    note(format!("Registered {} ({key}).", registered.fingerprint));
    Ok(())
}

fn choose_key() -> Result<Option<UserKey>> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    for key in UserKey::candidates(None).unwrap_or_default() {
        let comment =
            key.comment.as_ref().map(|comment| format!(" ({comment})")).unwrap_or_default();
        if agrees(&format!("Register {key}{comment} as your SSH key?"))? {
            return Ok(Some(key));
        }
    }
    let path = std::env::home_dir().context("there is no home directory")?.join(".ssh/id_ed25519");
    if path.exists() || !agrees(&format!("Make a new key in {}, and register it?", path.display()))?
    {
        return Ok(None);
    }
    make_key(&path)?;
    Ok(UserKey::candidates(Some(&path))?.pop())
}

fn make_key(path: &Path) -> Result<()> {
    path.parent().into_iter().try_for_each(keyvouch_data_dir::create_private_dir)?;
    let status = Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-f"]).arg(path).status();
    ensure!(status.context("cannot run ssh-keygen")?.success(), "ssh-keygen made no key");
    Ok(())
}

fn agrees(question: &str) -> Result<bool> {
    write!(std::io::stderr(), "{} [Y/n] ", keylist::printable(question))?;
    let mut answer = String::new();
    let is_answered = std::io::stdin().read_line(&mut answer)? > 0;
    Ok(is_answered && matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes"))
}
