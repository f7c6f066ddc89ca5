//! Errors for a name that nothing has, which suggest the name that was meant. Authorize the actor
//! first, since a suggestion reveals a name.

use keyvouch_api::near_miss::did_you_mean;

use crate::prelude::*;

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    Cluster,
    Person,
    Group,
    Bot,
    Issuer,
    NodeIn(&'a Name),
}

pub(crate) async fn missing(db: &mut Db, kind: Kind<'_>, name: &str) -> Error {
    let (noun, listing) = match kind {
        Kind::Cluster => ("cluster", "cluster list".into()),
        Kind::Person => ("person", "person list".into()),
        Kind::Group => ("group", "group list".into()),
        Kind::Bot => ("bot", "bot list".into()),
        Kind::Issuer => ("issuer", "issuer list".into()),
        Kind::NodeIn(cluster) => ("node", format!("node list {cluster}")),
    };
    with_suggestion(Error::not_found(noun, name, &listing), db, kind, name).await
}

/// Replaces the error's hint, if there is a name near to `name`.
pub(crate) async fn with_suggestion(
    error: Error,
    db: &mut Db,
    kind: Kind<'_>,
    name: &str,
) -> Error {
    let names = match kind {
        Kind::Cluster => sql!("SELECT name FROM clusters"),
        Kind::Person => sql!("SELECT name FROM people"),
        Kind::Group => sql!("SELECT name FROM person_groups"),
        Kind::Bot => sql!("SELECT name FROM bots"),
        Kind::Issuer => sql!("SELECT name FROM issuers"),
        Kind::NodeIn(cluster) => {
            sql!("SELECT name FROM nodes WHERE cluster = $cluster AND status = 'active'")
        }
    };
    match db.all::<String>(names).await {
        Ok(names) => Error { hint: did_you_mean(name, names).or(error.hint), ..error },
        Err(failure) => failure.into(),
    }
}
