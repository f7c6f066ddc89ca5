//! The search box. It uses POST, so that a secret pasted by mistake never appears in a URL.

use keylist::Note;
use keyvouch_api::search::{Found, FoundNode};
use keyvouch_import::named_key;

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
    let key = named_key::read(text);
    if text.split(|c: char| !c.is_ascii_graphic() || "/=".contains(c)).any(is_secret) {
        return Err(Error::new(Code::Invalid, "that is a token, which must stay secret")
            .hint("search for a name or a key"));
    }
    let path = match key {
        Ok(Some(key)) => paths::key(key.fingerprint),
        // The start of a fingerprint is not a whole one, but can be searched for.
        Err(cause) if !text.starts_with("SHA256:") || text.contains(char::is_whitespace) => {
            return Err(refuse(cause));
        }
        _ => format!("/console/search?q={}", paths::encoded(text.parse::<Note>().map_err(refuse)?)),
    };
    redirect(&path)
}

/// Whether `word` looks like a token, an invitation or a link secret: long, with a `kv` prefix.
fn is_secret(word: &str) -> bool {
    word.len() > 60
        && ["kva", "kvb", "kvs", "kvc", "kvi", "kvj"].iter().any(|start| word.starts_with(start))
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    req.actor.authorize(Action::ViewAnyCluster)?;
    let found = match req.input.optional::<Note>("q")? {
        Some(text) => req.app.search(&req.actor, &text).await?,
        None => Found::default(),
    };
    req.show("Search", SearchPage { text: req.input.text("q"), found })
}
