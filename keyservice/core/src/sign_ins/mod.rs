//! Inviting people, and signing them in with their SSH keys.

pub mod browsers;
pub mod browsers_sql;
mod console_secret;
pub mod proofs;
pub mod sql;

use std::net::IpAddr;

use keylist::{Digest, Fingerprint, PersonName, Span};
use keyvouch_api::people::{Person, Standing};
use keyvouch_api::roles::Role;
use keyvouch_api::sign_ins::{
    AnySignIn, Invitation, Invite, NewInvitation, NewSignIn, REGISTER, SIGN_IN, SignIn,
    SignInMethod, SignedIn, read_invitation, write_invitation,
};

use self::console_secret::ConsoleSecret;
use crate::audit::event::Registration;
use crate::auth::permissions::why_stopped;
use crate::db::{Maker, Origin, WithMaker};
use crate::grants::rules::{Expiry, bounded_lifetime};
use crate::near_miss::{Kind, missing};
use crate::people::keys::registration;
use crate::people::names;
use crate::prelude::*;
use crate::{groups, people, secret};

const DAY: Span = Span::from_secs(86_400);
const WEEK: Span = Span::from_secs(7 * 86_400);

pub(crate) fn sign_in_lifetime(asked: Option<Span>) -> Result<Span> {
    bounded_lifetime(asked, Span::from_secs(8 * 3600), DAY)
}

impl Service {
    pub async fn invitations(&self, actor: &Actor, paging: Paging) -> Result<Listing<Invitation>> {
        actor.authorize(Action::ManagePeople)?;
        Ok(self.store.read().await?.invitations(Window::of(paging)?).await?)
    }

    pub async fn invitation(&self, actor: &Actor, id: &str) -> Result<Invitation> {
        actor.authorize(Action::ManagePeople)?;
        find_invitation(&mut self.store.read().await?, id).await
    }

    /// Signs in a person or a program, whichever the request is for.
    pub async fn sign_in_any(&self, address: IpAddr, request: SignIn) -> Result<AnySignIn> {
        match &request {
            SignIn { jwt: None, bot: None, .. } => {
                self.sign_in(address, request, None).await.map(AnySignIn::Person)
            }
            SignIn { jwt: Some(jwt), proof: None, invitation: None, note: None, .. } => {
                Ok(AnySignIn::Bot(self.sign_in_workload(address, jwt, &request).await?.into()))
            }
            _ => Err(Error::invalid(
                "jwt",
                "a program gives `jwt` and maybe `bot`, and a person gives neither",
            )),
        }
    }

    /// With `browser`, the same transaction signs that browser in.
    pub async fn sign_in(
        &self,
        address: IpAddr,
        request: SignIn,
        browser: Option<&ConsoleSecret>,
    ) -> Result<NewSignIn> {
        loop {
            match self.try_sign_in(address, request.clone(), browser).await {
                // People must sign in before they can revoke.
                Err(error) if self.makes_room_after(&error) => {}
                outcome => return outcome,
            }
        }
    }

    async fn try_sign_in(
        &self,
        address: IpAddr,
        request: SignIn,
        browser: Option<&ConsoleSecret>,
    ) -> Result<NewSignIn> {
        let ttl = sign_in_lifetime(request.ttl)?;
        let invited = request.invitation.as_deref().map(read_invitation).transpose();
        let invited = invited.map_err(|error| Error::invalid("invitation", error))?;
        let invited = invited.map(|token| Digest::of(Digest(token.secret).to_string()));
        let proof = request.proof.as_ref().ok_or_else(|| Error::exactly_one(&["proof", "jwt"]))?;
        let verified =
            self.check_proof(proof, if invited.is_some() { REGISTER } else { SIGN_IN })?;
        let fingerprint = verified.key.fingerprint();
        // Authenticate before taking the write lock.
        let (person, _) =
            find_person_signing_in(&mut self.store.read().await?, &fingerprint, invited).await?;

        let id = secret::id("s");
        let actor = Actor::named(format!("person:{}/{id}", person.name), Some(address));
        let mut write = self.begin(&actor).await?;
        let (person, invitation) =
            find_person_signing_in(&mut write.db, &fingerprint, invited).await?;
        let key = verified.spend(&mut write).await?;
        let created_at = write.origin.at;
        let mut registered = None;
        if let Some(WithMaker(invitation, inviter)) = &invitation {
            write.check_may_give().await?;
            write.db.delete_invitation(&invitation.id).await?;
            if person.keys.iter().all(|known| known.fingerprint != fingerprint) {
                // Record who invited the key, so that it can be found if the inviter was a thief.
                let Maker { person: by_person, key: by_key, token, .. } = inviter.clone();
                let by = format!("invitation:{}", invitation.id);
                let origin = Origin { at: created_at, by, person: by_person, key: by_key, token };
                let key = write.register(&person, key, request.note, &origin).await?;
                registered = Some(registration(&key, &origin));
            }
        }
        let sign_in = SignedIn {
            id,
            person: person.name,
            method: if invited.is_some() { SignInMethod::Invitation } else { SignInMethod::Key },
            fingerprint: Some(fingerprint),
            expires_at: created_at + ttl,
            created_at,
        };
        let new =
            write.start_sign_in(sign_in, invitation.map(|used| (used.0.id, registered))).await?;
        if let Some(secret) = browser {
            write.give_to_browser(&new.sign_in, secret).await?;
        }
        write.finish().await.map(|()| new)
    }

    /// Lists everyone's sign-ins for an admin, and only the actor's own for any other person.
    pub async fn sign_ins(&self, actor: &Actor, paging: Paging) -> Result<Listing<SignedIn>> {
        let only = match (actor.authorize(Action::ManagePeople), actor.sign_in()) {
            (Ok(()), _) => None,
            (Err(_), Some(own)) => Some(&own.person),
            (Err(error), None) => return Err(error),
        };
        let mut db = self.store.read().await?;
        Ok(db.sign_ins(only, Window::of(paging)?).await?)
    }

    pub async fn signed_in(&self, actor: &Actor, id: &str) -> Result<SignedIn> {
        find_sign_in(&mut self.store.read().await?, actor, id).await
    }
}

impl Write<'_> {
    /// Stores a sign-in, and creates its bearer token. The caller must have authenticated the
    /// person. `invited` is the invitation that was used, and the key that it registered.
    pub async fn start_sign_in(
        &mut self,
        mut sign_in: SignedIn,
        invited: Option<(Name, Option<Registration>)>,
    ) -> Result<NewSignIn> {
        let person = people::find(&mut self.db, sign_in.person.as_str()).await?;
        let is_own = |key| person.keys.iter().any(|own| own.fingerprint == key);
        if person.standing(self.origin.at) != Standing::Active
            || !sign_in.fingerprint.is_none_or(is_own)
        {
            return Err(Error::forbidden(
                "the person is suspended or has expired, or the key is not theirs",
            ));
        }
        sign_in.expires_at = person.expires_at.into_iter().fold(sign_in.expires_at, Ord::min);
        let token = secret::token("kvs");
        self.db.insert_sign_in(&sign_in, Digest::of(&token)).await?;
        let (invitation, registered) = invited.unzip();
        let event = Event::SignedIn {
            sign_in: sign_in.clone(),
            invitation,
            registered: registered.flatten(),
        };
        self.record(None, event).await?;
        Ok(NewSignIn { sign_in, token })
    }
}

/// Invites a person, and creates them if they do not exist.
impl Change for Invite {
    type Outcome = NewInvitation;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<NewInvitation> {
        let Self { person: name, ttl, login, groups, existing, force } = self;
        let force = force == Some(true);
        let is_new = names::person(&mut write.db, &name).await?.is_none();
        let mut warnings = Vec::new();
        let person = if !is_new {
            let mut person = people::find(&mut write.db, name.as_str()).await?;
            write.check_sign_in_key(&person.name).await?;
            warnings.extend(
                check_existing(&mut write.db, &person, &name, existing == Some(true)).await?,
            );
            if write.set_login(&mut person, login, force).await? {
                write.record_side_effect(None, people::changed(&person)).await?;
            }
            person
        } else if existing == Some(true) {
            return Err(missing(&mut write.db, Kind::Person, name.as_str()).await);
        } else {
            write.add_person("person", &name, login, force).await?
        };
        for group in groups {
            let group = groups::find(&mut write.db, group.as_str()).await?.name;
            if let Some(event) = write
                .change_members(
                    &group,
                    (std::slice::from_ref(&person.name), Expiry::Unchanged),
                    &[],
                )
                .await?
            {
                write.record_side_effect(None, event).await?;
                warnings.extend((!person.keys.is_empty()).then(|| {
                    format!("{} joins {group} at once, with their present keys, whether or not the invitation is used", person.name)
                }));
            }
        }
        let Person { name: person, login, uid, .. } = person;
        let created_at = write.origin.at;
        let created_by = write.origin.by.clone();
        let expires_at = created_at + bounded_lifetime(ttl, DAY, WEEK)?;
        let invitation =
            Invitation { id: secret::id("i"), person, expires_at, created_at, created_by };
        let (token, digest) = write.service.pinned_token();
        write.db.insert_invitation(&invitation, digest, &write.origin).await?;
        let event =
            Event::Invited { invitation: invitation.clone(), new_person: is_new, login, uid };
        write.record(None, event).await?;
        Ok(NewInvitation {
            invitation,
            token: write_invitation(&token),
            urls: write.service.endpoints.urls.clone(),
            warnings,
        })
    }
}

#[derive(Clone)]
pub struct RemoveInvitation<'a>(pub &'a str);

impl Change for RemoveInvitation<'_> {
    type Outcome = ();
    const URGENCY: Urgency = Urgency::Urgent;

    fn action(&self) -> Action<'_> {
        Action::ManagePeople
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(id) = self;
        let invitation = find_invitation(&mut write.db, id).await?;
        write.db.delete_invitation(&invitation.id).await?;
        write.record(None, Event::InvitationRemoved(invitation)).await
    }
}

#[derive(Clone)]
pub struct SignOut<'a>(pub &'a str);

impl Change for SignOut<'_> {
    type Outcome = ();

    fn action(&self) -> Action<'_> {
        Action::SelfService
    }

    async fn prepare(&self, service: &Service, actor: &Actor) -> Result<Urgency> {
        service.signed_in(actor, self.0).await.map(|_| Urgency::Urgent)
    }

    async fn apply(self, write: &mut Write<'_>) -> Result<()> {
        let Self(id) = self;
        let sign_in = find_sign_in(&mut write.db, &write.actor, id).await?;
        write.db.delete_sign_in(&sign_in.id).await?;
        write.record(None, Event::SignedOut(sign_in)).await
    }
}

/// Finds a sign-in, which must be the actor's own unless the actor is an admin.
async fn find_sign_in(db: &mut Db, actor: &Actor, id: &str) -> Result<SignedIn> {
    let found = db.sign_in(id).await?;
    actor.authorize(
        found.as_ref().map_or(Action::ManagePeople, |found| Action::ActFor(found.person.as_str())),
    )?;
    found.ok_or_else(|| Error::not_found("sign-in", id, "sign-in list"))
}

async fn find_invitation(db: &mut Db, id: &str) -> Result<Invitation> {
    db.invitation(id).await?.ok_or_else(|| Error::not_found("invitation", id, "invitation list"))
}

/// Guards against inviting an existing person by mistake, since whoever uses the invitation gets
/// all of that person's access. `is_meant` is the --existing flag. May return a warning.
async fn check_existing(
    db: &mut Db,
    person: &Person,
    given: &PersonName,
    is_meant: bool,
) -> Result<Option<String>> {
    let name = &person.name;
    names::check_not_revoked(db, "person", name).await?;
    if let Some(why) = person.standing(db.now).why_not(name) {
        let command = match person.standing(db.now) {
            Standing::Suspended => "resume",
            Standing::HeldBack(_) => "unlink",
            Standing::Active | Standing::Expired(_) => "set",
        };
        return Err(Error::conflict(why)
            .field("person")
            .hint(format!("run `keyvouch person {command}` first")));
    }
    let has_rights = !person.groups.is_empty() || !db.roles_of(name).await?.is_empty();
    match is_meant {
        false if !person.keys.is_empty() || name != given => Err(Error::conflict(format!(
            "{name} exists, and whoever uses the invitation gets all of their access"
        ))
        .field("existing")
        .hint("if it is for that person, add --existing, and else choose another name")),
        false if has_rights => Ok(Some(format!(
            "{name} exists, and whoever uses the invitation gets their groups and roles"
        ))),
        _ => Ok(None),
    }
}

/// Finds a usable invitation. An invitation works only while its creator is an admin.
pub(crate) async fn open_invitation(db: &mut Db, secret: Digest) -> Result<WithMaker<Invitation>> {
    let refuse = |why: &str| {
        Error::new(Code::Unauthenticated, why)
            .field("invitation")
            .hint("ask an admin for a new one")
    };
    let found = db.find_invitation(secret).await?;
    let found = found.ok_or_else(|| refuse("it is used, expired or unknown"))?;
    match why_stopped(db, &found.1, Role::Admin, None).await? {
        Some(why) => Err(refuse(&why)),
        None => Ok(found),
    }
}

/// Returns the invited person or, without an invitation, the key's owner.
async fn find_person_signing_in(
    db: &mut Db,
    key: &Fingerprint,
    invited: Option<Digest>,
) -> Result<(Person, Option<WithMaker<Invitation>>)> {
    let refuse = |why: String, hint| Err(Error::new(Code::Unauthenticated, why).hint(hint));
    let (name, invitation) = if let Some(secret) = invited {
        let found = open_invitation(db, secret).await?;
        (found.0.person.clone(), Some(found))
    } else if let Some(registered) = db.person_key(key).await? {
        (registered.person, None)
    } else if db.revocations_banning(key).await?.iter().any(|r| r.scope().is_none()) {
        let why = format!("{key} is revoked, and not registered on a person");
        return refuse(why, "use another, or ask an admin for an invitation");
    } else {
        let why = format!("{key} is not registered on a person");
        return refuse(why, "ask an admin for an invitation");
    };
    let person = people::find(db, name.as_str()).await?;
    match person.standing(db.now).why_not(&name) {
        Some(why) if person.held_back.is_some() => refuse(why, "do that, or ask an admin"),
        Some(why) => refuse(why, "ask an admin"),
        None => Ok((person, invitation)),
    }
}
