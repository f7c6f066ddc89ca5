//! Signing the command line in. It opens a request, a browser answers that, and the command line
//! collects the sign-in. The provider's tokens never leave the service.
//!
//! A stranger can open a request too, and send a victim its link. So the answer counts only if the
//! browser brings a secret back to a port on the same machine, or if the person has typed the
//! request's code and seen what is asking.

use std::net::IpAddr;

use keylist::{Digest, Note, PersonName, Time};
use keyvouch_api::sign_ins::NewSignIn;
use keyvouch_api::sso::{AskSso, CONFIRM_PATH, CollectSso, LINK, START_PATH, SsoRequest};

use super::admission::{Assertion, PROVIDER};
use super::requests_sql::OpenRequest;
use super::settings;
use crate::prelude::*;
use crate::secret;
use crate::sign_ins::sign_in_lifetime;

const ANSWER: &str = "sign-on answer";
/// No vowels, so that a code spells no word. Twelve of these hold about 52 bits.
const LETTERS: &[u8; 20] = b"BCDFGHJKLMNPQRSTVWXZ";

/// What a person is shown before they confirm a code.
pub struct Asking {
    pub id: Name,
    pub machine: Option<Note>,
    pub address: String,
    pub created_at: Time,
    /// The person to whom the account would be linked.
    pub link_to: Option<PersonName>,
}

fn new_code() -> String {
    let letters =
        secret::random().map(|byte| char::from(LETTERS[usize::from(byte) % LETTERS.len()]));
    Vec::from_iter(letters.chunks(4).take(3).map(String::from_iter)).join("-")
}

fn code_digest(typed: &str) -> Digest {
    Digest::of(typed.replace(|c: char| !c.is_alphanumeric(), "").to_uppercase())
}

fn unknown() -> Error {
    Error::new(Code::Unauthenticated, "that sign-in is unknown, done or over ten minutes old")
        .hint("run `keyvouch login --sso` again")
}

async fn check_room(db: &mut Db, address: &str) -> Result<()> {
    settings::find(db).await?;
    let (all, own) = db.count_requests(address).await?;
    if all >= limits::SSO_REQUESTS || own >= limits::SSO_REQUESTS_PER_ADDRESS {
        return Err(Error::new(Code::TooMany, "too many sign-ins are waiting for a browser")
            .hint("try again in ten minutes, or sign in with your key"));
    }
    Ok(())
}

impl Service {
    pub async fn ask_sso(&self, address: IpAddr, request: AskSso) -> Result<SsoRequest> {
        let AskSso { machine, port, ttl, proof } = request;
        let ttl = sign_in_lifetime(ttl)?;
        let proof = proof.map(|proof| self.check_proof(&proof, LINK)).transpose()?;
        check_room(&mut self.store.read().await?, &address.to_string()).await?;
        let mut write = self.begin(&Actor::named(PROVIDER, Some(address))).await?;
        check_room(&mut write.db, &address.to_string()).await?;
        let link_key = match proof {
            Some(proof) => Some(proof.spend(&mut write).await?.fingerprint()),
            None => None,
        };
        let secret = secret::token("kvr");
        let code = port.is_none().then(new_code);
        let open = OpenRequest {
            id: secret::id("o"),
            secret: Digest::of(&secret),
            code: code.as_deref().map(code_digest),
            port: port.map(Into::into),
            machine,
            address: address.to_string(),
            ttl,
            link_key,
            returned: None,
            answer: None,
            created_at: write.origin.at,
        };
        write.db.insert_sso_request(&open).await?;
        write.finish_even_unrecorded().await?;
        let path = if port.is_some() {
            format!("{START_PATH}?request={}", open.id)
        } else {
            CONFIRM_PATH.into()
        };
        Ok(SsoRequest { secret, path, code, expires_at: open.created_at + limits::SIGN_ON_TIME })
    }

    /// Returns the sign-in, once. Returns `None` while the browser has yet to answer.
    pub async fn collect_sso(
        &self,
        address: IpAddr,
        request: CollectSso,
    ) -> Result<Option<NewSignIn>> {
        let own = sql!("secret = ${Digest::of(&request.secret)}");
        let open = self.store.read().await?.open_request(own).await?.ok_or_else(unknown)?;
        let is_back = open.returned.is_none() || open.returned == request.returned.map(Digest::of);
        let Some(answer) = open.answer.filter(|_| is_back) else { return Ok(None) };
        let answer: Result<Assertion, String> =
            self.keyring().decrypt(ANSWER, &answer).ok_or_else(unknown)?;
        let (mut write, new) =
            self.admit(answer.map_err(Error::forbidden)?, open.link_key, open.ttl, address).await?;
        if !write.db.delete_request(&open.id).await? {
            return Err(unknown());
        }
        write.finish().await.map(|()| Some(new))
    }

    /// Finds the request whose code a person has typed.
    pub async fn asking_with_code(&self, code: &str) -> Result<Asking> {
        self.asking(sql!("code = ${code_digest(code)}")).await
    }

    /// Finds the request that a link names. It must be one whose browser returns to a port.
    pub async fn asking_with_port(&self, id: &str) -> Result<Asking> {
        let id: Name = id.parse().map_err(|_| unknown())?;
        self.asking(sql!("id = $id AND port IS NOT NULL")).await
    }

    async fn asking(&self, condition: crate::db::sql::Sql) -> Result<Asking> {
        let mut db = self.store.read().await?;
        let open = db.open_request(condition).await?.filter(|open| open.answer.is_none());
        let OpenRequest { id, machine, address, created_at, link_key, .. } =
            open.ok_or_else(unknown)?;
        let link_to = db.key_owners(link_key.as_slice()).await?.pop().map(|(_, owner)| owner);
        Ok(Asking { id, machine, address, created_at, link_to })
    }

    /// Stores what the provider has said. Returns where to send the browser, if the request has a port.
    pub(super) async fn answer_request(
        &self,
        id: &Name,
        answer: &Result<Assertion>,
    ) -> Result<Option<String>> {
        let own = || sql!("id = $id AND answer IS NULL");
        let open = self.store.read().await?.open_request(own()).await?.ok_or_else(unknown)?;
        let returned =
            open.port.filter(|_| answer.is_ok()).map(|port| (port, secret::token("kvb")));
        let answer =
            self.keyring().encrypt(ANSWER, &answer.as_ref().map_err(ToString::to_string))?;
        let mut db = self.store.write().await?;
        if !db
            .answer_request(id, &answer, returned.as_ref().map(|(_, secret)| Digest::of(secret)))
            .await?
        {
            return Err(unknown());
        }
        db.commit().await?;
        Ok(returned.map(|(port, secret)| format!("http://127.0.0.1:{port}/?returned={secret}")))
    }
}
