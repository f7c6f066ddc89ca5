//! The search box. It uses POST, so that a secret pasted by mistake never appears in a URL.

use keylist::{Fingerprint, Line, Note};
use keyvouch_api::search::{Found, FoundNode};

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage<'a> {
    text: &'a str,
    found: Found,
}

pub async fn submit(req: ConsoleRequest) -> PageResult {
    req.actor.authorize(Action::ViewAnyCluster)?;
    let text = req.input.text("q");
    let refuse = |cause: keylist::Invalid| Error::new(Code::Invalid, cause.0);
    keylist::refuse_private_key(text).map_err(refuse)?;
    if text.split(|c: char| !c.is_ascii_graphic() || "/=".contains(c)).any(is_secret) {
        return Err(Error::new(Code::Invalid, "that is a token, which must stay secret")
            .hint("search for a name or a key"));
    }
    // The text may be a line from sshd's log or `ssh-keygen -l`, so try each word.
    let fingerprint = text.split_whitespace().find_map(|word| word.parse::<Fingerprint>().ok());
    let path = match (Line::parse(text), fingerprint) {
        (Ok(line), _) => paths::key(line.offer.fingerprint()),
        (Err(_), Some(fingerprint)) => paths::key(fingerprint),
        (Err(cause), None) if text.contains(" AAAA") => return Err(refuse(cause)),
        (Err(_), None) => {
            let text: Note = text.parse().map_err(refuse)?;
            format!("/console/search?q={}", paths::encoded(text))
        }
    };
    redirect(&path)
}

/// Whether `word` looks like a token, an invitation or a link secret: long, with a `kv` prefix.
fn is_secret(word: &str) -> bool {
    word.len() > 60
        && ["kva", "kvs", "kvc", "kvi", "kvj"].iter().any(|start| word.starts_with(start))
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    req.actor.authorize(Action::ViewAnyCluster)?;
    let found = match req.input.optional::<Note>("q")? {
        Some(text) => req.app.search(&req.actor, &text).await?,
        None => Found::default(),
    };
    req.show("Search", SearchPage { text: req.input.text("q"), found })
}
