//! `keyvouch person` and `keyvouch invitation`: manage people, their keys and their invitations.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use keylist::accounts::{Shell, check_local_name};
use keylist::{Account, Name, Note, PersonName, Span};
use keyvouch_api::Force;
use keyvouch_api::people::{
    ChangePerson, CreatePerson, Identity, Person, PersonFilter, PersonKey, RegisterKey,
    RenamePerson, Standing, StopPerson, Suspended,
};
use keyvouch_api::revocations::Revoked;
use keyvouch_api::sign_ins::{Caller, Invitation, Invite, NewInvitation, REGISTER};
use keyvouch_api::sso::LinkPerson;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::client::ApiClient;
use crate::effects::{DryRunArgs, ExpiryArgs};
use crate::ids::id_of;
use crate::key_search;
use crate::output::{Tabular, joined, note, or_dash, say, table, titled_table, warn};
use crate::people_import::PeopleImportArgs;
use crate::revocations::WaitArgs;
use crate::session::Session;
use crate::signer::UserKey;
use crate::time::{now, relative, timestamp};
use crate::{key_file, offboarding, receipt};

/// Manage people and their registered keys
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  keyvouch person invite ann --group sre > invitation.txt
  keyvouch person import team.csv --dry-run
  keyvouch person key add ~/.ssh/id_ed25519_sk
  keyvouch person key add --person bob bob.pub
  keyvouch person suspend bob --wait")]
pub enum PersonCommand {
    /// Print an invitation with which a person registers their key. Adds the person if they are new
    Invite {
        name: PersonName,
        /// How long the invitation can be used, 7d at most [default: 24h]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Span>,
        /// The person's own account (login name) on nodes [default: their name]
        #[arg(long)]
        login: Option<Account>,
        /// A group to add the person to
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<Name>,
        /// Invite a person who already has a key. The invitation gives all of that person's access
        #[arg(long)]
        existing: bool,
        /// Allow root as the login name
        #[arg(long)]
        force: bool,
    },
    /// Add a person
    Add {
        name: PersonName,
        /// The person's own account (login name) on nodes [default: their name]
        #[arg(long)]
        login: Option<Account>,
        /// Allow root as the login name
        #[arg(long)]
        force: bool,
    },
    /// Add people, with their groups, keys and expiries, from CSV, LDIF or YAML. It is safe to repeat
    Import(PeopleImportArgs),
    /// Change a person's own account on nodes, or when their access ends
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true).args(["ttl", "expires_at", "never_expires"])))]
    Set {
        name: PersonName,
        /// The person's own account (login name) on nodes
        #[arg(long, group = "change")]
        login: Option<Account>,
        #[command(flatten)]
        expiry: ExpiryArgs,
        /// The UID of their own account. A GID that equals the old UID follows it
        #[arg(long, group = "change")]
        uid: Option<u32>,
        #[arg(long, group = "change")]
        gid: Option<u32>,
        /// Their login shell, on the nodes that have it
        #[arg(long, group = "change", value_name = "PATH")]
        shell: Option<Shell>,
        /// Allow root as the login name, or a UID that someone else had
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Give a person another name. Their keys, grants, groups and login name stay theirs
    Rename {
        name: PersonName,
        new_name: PersonName,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// List people
    List {
        #[arg(long)]
        group: Option<Name>,
    },
    /// Show a person, with their keys and groups [default: you]
    Show { name: Option<PersonName> },
    /// Stop a person's keys, tokens and connections until they are resumed
    Suspend(StopArgs),
    /// End a suspension, so that the person's keys, tokens and grants work again
    Resume {
        name: PersonName,
        /// Resume them although SCIM has deactivated them meanwhile
        #[arg(long)]
        force: bool,
    },
    /// Link a person to their account at the identity provider, or hand them over to SCIM
    #[command(group(clap::ArgGroup::new("link").required(true).multiple(true)))]
    Link {
        name: PersonName,
        /// The account's `sub` claim, which a refused sign-in shows
        #[arg(long, group = "link")]
        subject: Option<Note>,
        /// The userName by which SCIM knows them. It becomes their name
        #[arg(long, group = "link", value_name = "USERNAME")]
        scim: Option<PersonName>,
    },
    /// Take a person away from the identity provider and its groups, and stop holding them back
    Unlink { name: PersonName },
    /// Remove a person, and end their keys, tokens and grants. Unlike `keyvouch revoke --person`,
    /// this lets the name be used again
    Remove(StopArgs),
    /// Register and remove keys
    #[command(subcommand)]
    Key(PersonKeyCommand),
}

#[derive(clap::Args)]
pub struct StopArgs {
    name: PersonName,
    /// The reason, for the audit trail
    #[arg(long)]
    reason: Option<Note>,
    /// Say what would happen, and change nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    waiting: WaitArgs,
}

#[derive(clap::Subcommand)]
pub enum PersonKeyCommand {
    /// Register your own key by signing with it, or as an admin register anyone's public key
    Add {
        /// Your key file, whose private key may be in ssh-agent. With --person, a public key or its file
        key: PathBuf,
        #[arg(long)]
        person: Option<PersonName>,
    },
    /// Remove a registered key with its grants and sign-ins. To ban the key, use `keyvouch revoke`
    Remove {
        #[arg(value_name = "KEY")]
        key: String,
        /// The key's owner [default: you]
        #[arg(long)]
        person: Option<PersonName>,
        /// Remove the key even if it is a cluster's last break-glass key
        #[arg(long)]
        force: bool,
    },
}

/// The named person, or else whoever is signed in.
fn or_self(client: &ApiClient, name: Option<PersonName>) -> Result<PersonName> {
    if let Some(name) = name {
        return Ok(name);
    }
    client.get::<Caller>(&["whoami"])?.person.context("you are using an API token; name a person")
}

impl PersonCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let change = |name: &PersonName, request: ChangePerson, dry_run: DryRunArgs, done: &str| {
            let request = ChangePerson { dry_run: dry_run.field(), ..request };
            let person = session.client()?.patch(&["people", name.as_str()], &request)?;
            dry_run.report(session, &person, |person: &Person| match person.standing(now()) {
                Standing::Expired(at) => {
                    format!("Changed {name}, whose access expired at {at} all the same.")
                }
                held @ Standing::HeldBack(_) => {
                    format!("Changed {name}, but {}.", or_dash(&held.why_not(name)))
                }
                _ => format!("{name} {done}"),
            })
        };
        match self {
            Self::Invite { name, ttl, login, groups, existing, force } => {
                let request = Invite {
                    person: name,
                    ttl,
                    login,
                    groups,
                    existing: Some(existing),
                    force: Some(force),
                };
                let new = session.client()?.post(&["invitations"], &request)?;
                session.print_secret(&new, |NewInvitation { invitation, token, urls, warnings }| {
                    say(token);
                    warnings.iter().for_each(warn);
                    let Invitation { person, expires_at, .. } = invitation;
                    let until = timestamp(*expires_at);
                    note(format!(
                        "Send it to {person} in private. Once, until {until}, they can run:"
                    ));
                    let url = joined(urls.first());
                    note(format!("  keyvouch login {url} --invitation-file FILE"));
                })
            }
            Self::Add { name, login, force } => {
                let request = CreatePerson { name, login, force: Some(force) };
                let person = session.client()?.post(&["people"], &request)?;
                session.print(&person, |person: &Person| say(format!("Added {}.", person.name)))
            }
            Self::Import(args) => args.run(session),
            Self::Set { name, login, expiry, uid, gid, shell, force, dry_run } => {
                let ExpiryArgs { ttl, expires_at, .. } = expiry;
                let never_expires = expiry.never_expires();
                if let Some(Err(why)) = login.as_ref().map(|login| check_local_name(login.as_str())) {
                    warn(format!("no node can make an account of that name, which {why}"));
                }
                let done = [
                    login.as_ref().map(|login| format!("the login name {login}")),
                    expires_at.map(|at| format!("access until {at}")),
                    ttl.map(|ttl| format!("access for {ttl}")),
                    never_expires.map(|_| "no expiry".into()),
                    uid.map(|uid| format!("the UID {uid}")),
                    gid.map(|gid| format!("the GID {gid}")),
                    shell.as_ref().map(|shell| format!("the shell {shell}")),
                ];
                let done = format!(
                    "now has {}.",
                    Vec::from_iter(done.into_iter().flatten()).join(", and ")
                );
                let request = ChangePerson { login, ttl, expires_at, never_expires, uid, gid, shell, force: Some(force), ..ChangePerson::default() };
                change(&name, request, dry_run, &done)
            }
            Self::Rename { name, new_name, dry_run } => {
                let request = RenamePerson { name: new_name, dry_run: dry_run.field() };
                let renamed = session.client()?.post(&["people", name.as_str(), "rename"], &request)?;
                dry_run.report(session, &renamed, |person: &Person| format!("{name} is now called {}.", person.name))
            }
            Self::List { group } => {
                let empty = "No such people. Invite one: keyvouch person invite NAME";
                let filter = PersonFilter { group, ..PersonFilter::default() };
                session.list::<Person>(&["people"], &filter, empty)
            }
            Self::Show { name } => {
                let client = session.client()?;
                session.print(&client.get(&["people", or_self(client, name)?.as_str()])?, describe)
            }
            Self::Suspend(stop) => {
                let Suspended { person, revocation } = stop.send(session, "suspend")?;
                stop.report(session, &revocation, Some(&person))
            }
            Self::Link { name, subject, scim } => {
                let request = LinkPerson { subject, scim_user_name: scim };
                session.print(&session.client()?.put(&["people", name.as_str(), "link"], &request)?, describe)
            }
            Self::Unlink { name } => session.remove(
                &["people", name.as_str(), "link"],
                &format!("The identity provider no longer decides about {name}. If they leave, an admin must suspend them."),
            ),
            Self::Resume { name, force } => change(
                &name,
                ChangePerson { suspended: Some(false), force: force.then_some(true), ..ChangePerson::default() },
                DryRunArgs::default(),
                "is active. Their keys work again on each node from its next sync, at once with the agent.",
            ),
            Self::Remove(stop) => stop.report(session, &stop.send(session, "remove")?, None),
            Self::Key(command) => command.run(session),
        }
    }
}

impl StopArgs {
    fn send<R: DeserializeOwned>(&self, session: &Session, action: &str) -> Result<R> {
        let request = StopPerson { reason: self.reason.clone(), dry_run: Some(self.dry_run) };
        session.client()?.post(&["people", self.name.as_str(), action], &request)
    }

    /// Prints what a suspension or removal ended and, with `--wait`, the nodes' receipt.
    fn report(&self, session: &Session, revoked: &Revoked, person: Option<&Person>) -> Result<()> {
        let client = session.client()?;
        session.if_table(|| {
            offboarding::print_changes(revoked, self.dry_run);
            if self.dry_run {
                offboarding::print_ways_in(client, revoked);
            }
        });
        let receipt = self.waiting.wait_for_receipt(client, revoked)?;
        let reply = offboarding::merged(&[json!(revoked), json!(receipt), json!(person)]);
        session.print(&reply, |_| {
            offboarding::print_remaining_access(revoked, receipt.as_ref(), self.dry_run)
        })?;
        receipt.as_ref().map_or(Ok(()), receipt::ensure_complete)
    }
}

fn describe(person: &Person) {
    table(Person::HEADER, [person.row()]);
    if let Some((uid, gid)) = person.uid.zip(person.gid) {
        let shell =
            person.shell.as_ref().map(|shell| format!(", shell {shell}")).unwrap_or_default();
        say(format!("UID {uid}, GID {gid}{shell}."));
    }
    for (group, at) in &person.groups_until {
        say(format!("In {group} until {}.", timestamp(*at)));
    }
    for (owner, what) in [(&person.owner, "them"), (&person.keys_owner, "their keys")] {
        owner.iter().for_each(|owner| say(format!("The source {owner} owns {what}.")));
    }
    if let Some(Identity { issuer, subject }) = &person.identity {
        say(format!("Linked to {subject} at {issuer}."));
    }
    if let Some(reason) = person.held_back {
        say(format!(
            "Held back until they run `keyvouch login --sso` or an admin unlinks them, since {reason}."
        ));
    }
    if let Some(at) = person.sign_in_by {
        say(format!("Must run `keyvouch login --sso` before {}.", timestamp(at)));
    }
    let row = |PersonKey { fingerprint, public_key, created_at, note, .. }: &PersonKey| {
        cells![fingerprint, public_key.algorithm(), relative(*created_at), or_dash(note)]
    };
    titled_table("", &["KEY", "TYPE", "ADDED", "NOTE"], person.keys.iter().map(row));
}

impl PersonKeyCommand {
    fn run(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        match self {
            Self::Add { key, person } => {
                let (person, request) = match person {
                    Some(person) => {
                        let [line] = <[_; 1]>::try_from(key_file::lines(&key)?).map_err(|all| {
                            anyhow!(
                                "{} holds {} keys; give one at a time",
                                key.display(),
                                all.len()
                            )
                        })?;
                        (person, RegisterKey { public_key: Some(line), proof: None, note: None })
                    }
                    None => {
                        let person = or_self(client, None)?;
                        let signer = UserKey::candidates(Some(&key))?.remove(0);
                        let proof = Some(signer.prove(client, REGISTER)?);
                        (person, RegisterKey { public_key: None, proof, note: signer.comment })
                    }
                };
                let key: PersonKey = client.post(&["people", person.as_str(), "keys"], &request)?;
                session.print(&key, |_| say(format!("Registered {} on {person}.", key.fingerprint)))
            }
            Self::Remove { key, person, force } => {
                let person = or_self(client, person)?;
                let key = key_search::find(session, &key, true)?.fingerprint.to_string();
                let force = Force { force: force.then_some(true) };
                client.delete(&["people", person.as_str(), "keys", &key], &force)?;
                session.done(&format!(
                    "Removed {key} from {person}, with any grants of its own. It is not banned: if it was lost, revoke it."
                ))
            }
        }
    }
}

/// List and withdraw invitations. To make an invitation, use `keyvouch person invite`
#[derive(clap::Subcommand)]
pub enum InvitationCommand {
    /// List open invitations
    List,
    /// Show an invitation, without its secret
    Show { id: String },
    /// Withdraw an invitation
    Remove { id: String },
}

impl InvitationCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List => session.list::<Invitation>(&["invitations"], &(), "No open invitations."),
            Self::Show { id } => {
                session.show(&["invitations", &id_of::<Invitation>(session, &["invitations"], id)?])
            }
            Self::Remove { id } => {
                let id = id_of::<Invitation>(session, &["invitations"], id)?;
                session.remove(&["invitations", &id], &format!("Withdrew invitation {id}."))
            }
        }
    }
}

impl Tabular for Person {
    const HEADER: &[&str] = &["NAME", "LOGIN", "STATE", "KEYS", "GROUPS", "SOURCE"];

    fn row(&self) -> Vec<String> {
        let state = match (self.standing(now()), self.expires_at) {
            (Standing::Suspended, _) => "suspended".into(),
            (Standing::Expired(_), _) => "expired".into(),
            (Standing::HeldBack(_), _) => "held back".into(),
            (Standing::Active, Some(at)) => format!("expires {}", relative(at)),
            (Standing::Active, None) => "active".into(),
        };
        cells![
            self.name,
            or_dash(&self.login),
            state,
            self.keys.len(),
            joined(&self.groups),
            self.source
        ]
    }
}

impl Tabular for Invitation {
    const HEADER: &[&str] = &["ID", "PERSON", "EXPIRES", "MADE BY"];

    fn row(&self) -> Vec<String> {
        cells![self.id, self.person, relative(self.expires_at), self.created_by]
    }
}
