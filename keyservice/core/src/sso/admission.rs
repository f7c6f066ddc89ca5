//! Deciding which person has signed in at the provider, and signing them in here.

use std::net::IpAddr;

use keylist::{Account, Digest, Fingerprint, Note, PersonName, Span};
use keyvouch_api::people::{Identity, Standing};
use keyvouch_api::sign_ins::{NewSignIn, SignInMethod, SignedIn};
use serde::{Deserialize, Serialize};

use super::checks_sql::Objection;
use super::claims::{Claims, loses_all};
use super::settings;
use super::sql::{Link, StoredSso};
use crate::people::keys::is_suspect;
use crate::people::names;
use crate::prelude::*;
use crate::{people, secret};

/// The audit actor of what the provider decides.
pub(super) const PROVIDER: &str = "sso";
pub(super) const REFRESH_TOKEN: &str = "refresh token";

/// The provider's verified word that an account has just signed in.
#[derive(Serialize, Deserialize)]
pub(super) struct Assertion {
    /// The [`StoredSso::client`] that it was given to.
    pub client: Digest,
    pub claims: Claims,
    pub refresh_token: Option<String>,
}

enum Arrival {
    Linked(PersonName),
    /// A person's key has signed for the account.
    ByKey(PersonName, Fingerprint),
    MadeByScim(PersonName),
    Stranger(PersonName),
}

impl Service {
    /// Returns an unfinished write with the sign-in. `key` has signed for linking the account.
    pub(super) async fn admit(
        &self,
        assertion: Assertion,
        key: Option<Fingerprint>,
        ttl: Span,
        address: IpAddr,
    ) -> Result<(Write<'_>, NewSignIn)> {
        // Anybody may have an account at the provider, so decide before taking the write lock.
        identify(&mut self.store.read().await?, &assertion, key).await?;
        let mut write = self.begin(&Actor::named(PROVIDER, Some(address))).await?;
        let (sso, identity, arrival) = identify(&mut write.db, &assertion, key).await?;
        let name = write.take_in(arrival, identity, login(&sso, &assertion.claims)).await?;
        let person = people::find(&mut write.db, name.as_str()).await?;
        if let standing @ (Standing::Suspended | Standing::Expired(_)) =
            person.standing(write.db.now)
        {
            return Err(
                Error::forbidden(standing.why_not(&name).unwrap_or_default()).hint("ask an admin")
            );
        }

        let keyring = self.keyring();
        let token = assertion.refresh_token.map(|token| keyring.encrypt(REFRESH_TOKEN, &token));
        let is_claim_in_doubt = !write.db.objected_to(Objection::NoGroups, true).await?.is_empty();
        let object_id = assertion.claims.signed("oid");
        write.db.put_token(&name, token.transpose()?, assertion.client, object_id).await?;
        let before = write.db.claimed_groups_of(&name).await?;
        match assertion.claims.groups(&sso.settings.groups_claim) {
            Some(groups) if !(is_claim_in_doubt && loses_all(&before, &groups)) => {
                write.follow_claim(&name, &groups).await?
            }
            _ => write.db.set_claimed_groups(&name, None).await?,
        }
        if let Some(event) = write.set_held_back(&name, None).await? {
            write.record(None, event).await?;
        }
        write.renew_lease(&name).await?;

        let id = secret::id("s");
        write.actor.name = format!("person:{name}/{id}");
        let created_at = write.origin.at;
        let sign_in = SignedIn {
            id,
            person: name,
            method: SignInMethod::Sso,
            fingerprint: None,
            expires_at: created_at + ttl,
            created_at,
        };
        let new = write.start_sign_in(sign_in, None).await?;
        write.check_halts(false).await?;
        Ok((write, new))
    }
}

impl Write<'_> {
    /// Makes and links the person, as far as that is needed. Returns their name.
    async fn take_in(
        &mut self,
        arrival: Arrival,
        identity: Identity,
        login: Option<Account>,
    ) -> Result<PersonName> {
        let bad_login = |error: Error| match error.code {
            Code::Conflict | Code::NeedsForce => needs_link(&identity, error.cause),
            _ => error,
        };
        let (name, key) = match arrival {
            Arrival::Linked(name) => return Ok(name),
            Arrival::ByKey(name, key) => (name, Some(key)),
            Arrival::MadeByScim(name) => {
                let mut person = people::find(&mut self.db, name.as_str()).await?;
                // SCIM's default gives way, but not what an admin has chosen.
                if person.login.as_ref().is_none_or(|login| login.as_str() == name.as_str())
                    && self.set_login(&mut person, login, false).await.map_err(bad_login)?
                {
                    self.record(None, people::changed(&person)).await?;
                }
                (name, None)
            }
            Arrival::Stranger(name) => {
                names::check_not_revoked(&mut self.db, "person", &name).await?;
                if let Some(login) = &login {
                    names::check_login(&mut self.db, &name, login, false)
                        .await
                        .map_err(bad_login)?;
                }
                let person = self.store_person(&name, login.as_ref(), None).await?;
                self.record(None, crate::people::created(&person)).await?;
                (name, None)
            }
        };
        self.link(&name, identity, key).await.map(|()| name)
    }
}

/// With no `login_claim`, only a verified address is a login name. People may have chosen their own
/// user names, and one such as `ubuntu` would give them that account.
fn login(sso: &StoredSso, claims: &Claims) -> Option<Account> {
    match &sso.settings.login_claim {
        Some(claim) => claims.trusted(claim)?.split('@').next()?.parse().ok(),
        None => claims.trusted("email").filter(|address| address.contains('@'))?.parse().ok(),
    }
}

fn needs_link(identity: &Identity, cause: impl std::fmt::Display) -> Error {
    let subject = shlex::try_quote(identity.subject.as_str()).unwrap_or_default();
    Error::forbidden(cause).hint(format!(
        "if you have a registered key, run `keyvouch login --sso -i KEY`, and else ask an admin to run `keyvouch person link NAME --subject {subject}`"
    ))
}

async fn identify(
    db: &mut Db,
    assertion: &Assertion,
    key: Option<Fingerprint>,
) -> Result<(StoredSso, Identity, Arrival)> {
    let sso = settings::find(db).await?;
    if sso.client() != assertion.client {
        return Err(
            Error::conflict("the identity provider was changed meanwhile").hint("sign in again")
        );
    }
    let claims = &assertion.claims;
    let subject =
        claims.text("sub").filter(|text| !text.is_empty()).and_then(|text| text.parse().ok());
    let subject =
        subject.ok_or_else(|| Error::forbidden("the identity provider named no usable subject"))?;
    let identity = Identity { issuer: sso.settings.issuer.clone(), subject };
    let refuse = |cause: String| Err(needs_link(&identity, cause));
    let signer = signer(db, key).await?;

    let external_ids = external_ids(claims);
    let provisioned = db.scim_users_with(&external_ids).await?;
    let link = db.link(&identity).await?;
    let is_removed = match &link {
        Some(link) => link.person.is_none(),
        None => db.was_removed(&external_ids).await?,
    };
    if is_removed {
        return Err(Error::forbidden("the person of this account was removed").hint(format!(
            "an admin can add them again, and link them to the subject `{}`",
            identity.subject
        )));
    }
    let allow = &sso.settings.allow;
    let arrival = match (link, signer) {
        (Some(Link { person: Some(name), .. }), Some((signer, _))) if signer != name => {
            return Err(Error::forbidden(format!(
                "the account is linked to {name}, but the key is registered on {signer}"
            ))
            .hint("leave out -i, or ask an admin to change the link"));
        }
        (Some(Link { person: Some(name), .. }), signer) if has_suspect_link(db, &name).await? => {
            match signer {
                Some((_, key)) => Arrival::ByKey(name, key),
                None => {
                    return refuse(format!(
                        "the key that linked this account to {name} is revoked"
                    ));
                }
            }
        }
        (Some(Link { person: Some(name), .. }), _) => Arrival::Linked(name),
        (_, Some((name, key))) => {
            // A private account would go on vouching for a leaver.
            let is_own = match &provisioned[..] {
                [] => allow.is_empty() || claims.match_all(allow),
                users => users.iter().all(|user| user.person == name),
            };
            if !is_own {
                return Err(Error::forbidden(format!(
                    "neither a rule nor SCIM allows this account for {name}"
                ))
                .hint(format!(
                    "use your work account, or ask an admin to link the subject `{}`",
                    identity.subject
                )));
            }
            Arrival::ByKey(name, key)
        }
        (_, None) => match &provisioned[..] {
            [user] if user.may_link => Arrival::MadeByScim(user.person.clone()),
            [user] => {
                return refuse(format!(
                    "{} had access before SCIM named this account",
                    user.person
                ));
            }
            [] if claims.match_all(allow) => {
                Arrival::Stranger(new_name(db, claims, &identity).await?)
            }
            [] => {
                return refuse(
                    "this account is linked to no person, and no rule allows it in".into(),
                );
            }
            _ => return refuse("SCIM has made several people for this account".into()),
        },
    };
    if let Arrival::ByKey(name, _) | Arrival::MadeByScim(name) = &arrival
        && let Some(other) = db.identities_of(std::slice::from_ref(name)).await?.remove(name)
        && other.issuer == identity.issuer
        && !has_suspect_link(db, name).await?
    {
        return Err(Error::forbidden(format!("{name} is linked to another account")).hint(
            format!("an admin can link them to the subject `{}` instead", identity.subject),
        ));
    }
    Ok((sso, identity, arrival))
}

async fn has_suspect_link(db: &mut Db, person: &PersonName) -> Result<bool> {
    match db.linking_key(person).await? {
        Some(key) => is_suspect(db, &key).await,
        None => Ok(false),
    }
}

/// The person whom the key is registered on. They must be able to sign in with it, or else a leaver
/// who is held back could free themselves with any account.
async fn signer(
    db: &mut Db,
    key: Option<Fingerprint>,
) -> Result<Option<(PersonName, Fingerprint)>> {
    let Some(key) = key else { return Ok(None) };
    let Some(registered) = db.person_key(&key).await? else { return Ok(None) };
    if is_suspect(db, &key).await? {
        return Err(Error::forbidden(format!("{key} is revoked in a cluster"))
            .hint("give another key, or none"));
    }
    let person = people::find(db, registered.person.as_str()).await?;
    Ok(person.held_back.is_none().then_some((person.name, key)))
}

/// What SCIM's `externalId` may be for this account. Entra's `sub` differs by application.
fn external_ids(claims: &Claims) -> Vec<Note> {
    ["sub", "oid"].into_iter().filter_map(|name| claims.signed(name)).collect()
}

async fn new_name(db: &mut Db, claims: &Claims, identity: &Identity) -> Result<PersonName> {
    let address = claims.trusted("email").and_then(|address| address.parse().ok());
    let chosen = || {
        ["preferred_username", "sub"].into_iter().find_map(|claim| claims.text(claim)?.parse().ok())
    };
    let name: PersonName = address
        .clone()
        .or_else(chosen)
        .ok_or_else(|| needs_link(identity, "the account has no usable name"))?;
    // Imported keys may be attributed to the name. Only a verified address shows that they are theirs.
    let taken = match address {
        Some(_) => names::person(db, &name).await?,
        None => names::stored(db, &name).await?,
    };
    match taken {
        Some(name) => {
            Err(needs_link(identity, format!("{name} exists, and a name alone links nobody")))
        }
        None => Ok(name),
    }
}
