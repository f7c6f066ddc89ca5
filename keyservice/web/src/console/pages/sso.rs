//! The page of the identity provider: its settings, and how asking it has gone.

use keyvouch_api::sso::Sso;

use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "team/sso.html")]
struct SsoPage<'a> {
    req: &'a ConsoleRequest,
    sso: Option<Sso>,
}

/// The settings, or `None` if there are none yet.
pub async fn current(req: &ConsoleRequest) -> Result<Option<Sso>> {
    match req.app.sso(&req.actor).await {
        Err(error) if error.code == Code::NotFound => Ok(None),
        found => found.map(Some),
    }
}

pub async fn show(req: ConsoleRequest) -> PageResult {
    req.show("Single sign-on", SsoPage { req: &req, sso: current(&req).await? })
}
