//! The authenticated caller of an operation.

use std::net::IpAddr;

use keylist::{Digest, Fingerprint, Name, PersonName, Time};
use keyvouch_api::limits;
use keyvouch_api::sign_ins::{SignInMethod, SignedIn};
use keyvouch_api::sso::lease_notice;

use super::permissions::Permissions;
use crate::db::{Db, Origin, WithMaker};
use crate::error::{Code, Error, Result};
use crate::warnings::Warnings;

/// The audit actor for commands that are authorized by access to the data directory.
pub const HOST: &str = "host";

#[derive(Debug, Clone)]
pub struct Actor {
    /// The actor's name in the audit trail.
    pub name: String,
    pub address: Option<IpAddr>,
    /// Where [`crate::service::Service::run`] leaves the warnings of this actor's changes.
    pub warnings: Warnings,
    /// The id of the console's form that asks for the change, which is made only once for it.
    pub form: Option<Digest>,
    pub(crate) permissions: Permissions,
    pub(crate) credential: Option<Credential>,
    /// The person who signed in, and their key, either for this request or to create its token. For
    /// a bot's token, this is the person who saw the token's secret.
    pub(crate) by: (Option<PersonName>, Option<Fingerprint>),
}

#[derive(Debug, Clone)]
pub(crate) struct Credential {
    pub id: Name,
    /// The bearer token's digest, kept to authenticate again once the write lock is held.
    pub digest: Digest,
    pub expires_at: Option<Time>,
    /// The person's sign-in, or `None` for an API token.
    pub sign_in: Option<SignedIn>,
    /// Whether this is the admin token in the data directory.
    pub is_hosts: bool,
}

impl Actor {
    /// Creates an actor with no role, such as the service itself or a node.
    pub(crate) fn named(name: impl Into<String>, address: Option<IpAddr>) -> Self {
        Self {
            name: name.into(),
            address,
            warnings: Warnings::default(),
            form: None,
            permissions: Permissions::default(),
            credential: None,
            by: (None, None),
        }
    }

    pub(crate) fn host() -> Self {
        Self::named(HOST, None)
    }

    /// The same actor with every right, for trying changes on a copy of the database.
    pub(crate) fn as_admin(&self) -> Self {
        Self { permissions: Permissions::of_host(), credential: None, ..self.clone() }
    }

    pub(crate) async fn identify(
        db: &mut Db,
        digest: Digest,
        address: Option<IpAddr>,
    ) -> Result<Self> {
        if let Some(row) = db.find_token(digest).await? {
            let permissions = Permissions::of_token(db, &row).await?.map_err(|why| {
                Error::new(Code::Unauthenticated, format!("the token is stopped, since {why}"))
                    .hint(format!("for a program, an admin gives it to a bot with `keyvouch token set {} --bot BOT`, and rotates it", row.0.id))
            })?;
            let WithMaker(token, maker) = row;
            return Ok(Self {
                name: match &permissions.bot {
                    Some(bot) => format!("bot:{bot}/{}", token.id),
                    None => format!("token:{}/{}", token.name, token.id),
                },
                address,
                warnings: Warnings::default(),
                form: None,
                permissions,
                credential: Some(Credential {
                    id: token.id,
                    digest,
                    expires_at: token.expires_at,
                    sign_in: None,
                    is_hosts: token.created_by == HOST,
                }),
                by: (maker.person, maker.key),
            });
        }
        let unknown = || {
            Error::new(Code::Unauthenticated, "the token or sign-in is unknown, or has ended")
                .hint("run `keyvouch login`, or set KEYVOUCH_TOKEN")
        };
        let sign_in = db.find_sign_in(digest).await?.ok_or_else(unknown)?;
        // What is made through a link goes back to the key that made the link, which may be stolen.
        let key = match sign_in.method {
            SignInMethod::Sso => db.linking_key(&sign_in.person).await?,
            _ => sign_in.fingerprint,
        };
        let permissions =
            Permissions::of_person(db, &sign_in.person, sign_in.fingerprint, i64::MAX);
        Ok(Self {
            name: format!("person:{}/{}", sign_in.person, sign_in.id),
            address,
            warnings: Warnings::default(),
            form: None,
            permissions: permissions.await?.map_err(|_| unknown())?,
            by: (Some(sign_in.person.clone()), key),
            credential: Some(Credential {
                id: sign_in.id.clone(),
                digest,
                expires_at: Some(sign_in.expires_at),
                sign_in: Some(sign_in),
                is_hosts: false,
            }),
        })
    }

    pub fn token(&self) -> Option<&Name> {
        self.credential.as_ref().filter(|own| own.sign_in.is_none()).map(|own| &own.id)
    }

    pub fn sign_in(&self) -> Option<&SignedIn> {
        self.credential.as_ref()?.sign_in.as_ref()
    }

    pub fn sign_in_key(&self) -> Option<Fingerprint> {
        self.sign_in()?.fingerprint
    }

    /// A warning for a person whose lease ends soon.
    pub fn lease_warning(&self, now: Time) -> Option<String> {
        let end = self.permissions.sign_in_by.filter(|end| *end < now + limits::LEASE_WARNING);
        end.map(lease_notice)
    }

    pub fn is(&self, person: &str) -> bool {
        self.sign_in().is_some_and(|sign_in| sign_in.person.as_str() == person)
    }

    pub(crate) fn origin(&self, at: Time) -> Origin {
        let person = self.permissions.person.clone();
        let token = self.token().cloned();
        Origin { at, by: self.name.clone(), person, key: self.by.1, token }
    }
}
