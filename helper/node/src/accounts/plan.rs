//! Works out what must change for the node's accounts to be as the list wants them.

use std::collections::HashMap;
use std::path::Path;

use keylist::Account;
use keylist::accounts::{AccountProblem, AccountProblemKind, Shell, is_root_group};
use keylist::list::PersonalAccount;
use keyvouch_lookup::ledger::{AccountOrigin, LedgerEntry};

use super::ledger::Ledger;
use super::making::{Ids, NewAccount};
use super::steps::{Action, Step};
use super::sudoers::Rule;
use super::system::{Expiry, LocalUser, System};
use super::wanted::{Wanted, WantedAccount};
use crate::users;

#[derive(Default)]
pub struct Plan {
    /// The urgent ones first, then those that take something away, and new accounts last.
    pub steps: Vec<Step>,
    pub rules: Vec<Rule>,
    /// The UIDs that must have no process.
    pub stopped: Vec<u32>,
    /// What no step can fix.
    pub problems: Vec<AccountProblem>,
}

impl Plan {
    pub fn of(wanted: &Wanted, ledger: &Ledger, system: &System) -> Self {
        let mut plan = Self::default();
        // Both are in order of login name, so one pass pairs them.
        let mut ahead = wanted.open.iter().peekable();
        let mut unserved = Vec::new();
        let mut under_other_names = HashMap::new();
        for (login, entry) in &ledger.entries {
            let user = system.users.get(login.as_str()).copied();
            let mut open = None;
            while let Some(next) = ahead.next_if(|next| next.account.login <= *login) {
                match next.account.login == *login && *next.person == entry.person {
                    true => open = Some(next),
                    false => unserved.push(next),
                }
            }
            match (entry.origin, user) {
                (AccountOrigin::Making, _) => plan.add(login, Action::Discard(entry.uid)),
                (_, Some(user)) if user.uid != entry.uid && Some(user.uid) == entry.next_uid => {
                    plan.add(login, Action::FinishRenumbering { old: entry.uid, new: user.uid });
                }
                (_, Some(user)) if user.uid != entry.uid => plan.add(login, Action::Forget),
                (AccountOrigin::Made | AccountOrigin::Adopted, None) => {
                    match users::named(login.as_str()) {
                        Some(other) if other.uid.as_raw() != entry.uid => {
                            plan.add(login, Action::Forget)
                        }
                        // It was deleted, or /etc/passwd is being edited. If it is wanted, it is made again.
                        _ => unserved.extend(open),
                    }
                }
                _ => match open {
                    Some(open) => plan.open(wanted, open, entry, user, system),
                    None => {
                        under_other_names
                            .extend(user.map(|user| (&entry.person, (login, user.gid))));
                        plan.close(wanted, login, entry, user, system);
                    }
                },
            }
        }
        for open in unserved.into_iter().chain(ahead) {
            let PersonalAccount { login, uid, gid, shell, .. } = open.account;
            if ledger.entries.get(login).is_some_and(|entry| entry.person != *open.person)
                && system.users.contains_key(login.as_str())
            {
                let detail = format!(
                    "it belongs to an earlier person of that name; run `keyvouch-helper accounts delete {login}`, or `adopt` if they have returned"
                );
                plan.note(login, AccountProblemKind::Clash, detail);
                continue;
            }
            let action = match under_other_names.get(open.person) {
                Some((old, gid)) => Action::RenameFrom((*old).clone(), *gid),
                None => {
                    let mut groups = open.groups();
                    groups.retain(|group| {
                        system.is_member(login.as_str(), group.as_str()) == Some(false)
                    });
                    let groups = groups.into_iter().cloned().collect();
                    let ids = Ids { uid: *uid, gid: *gid };
                    Action::Make(NewAccount {
                        person: open.person.clone(),
                        ids,
                        shell: shell.clone(),
                        groups,
                    })
                }
            };
            plan.add(login, action);
        }
        plan.steps.sort_by_key(|step| match step.action {
            _ if step.is_urgent => 0,
            Action::Leave { .. } | Action::Expire(_) => 1,
            Action::Make(_) | Action::RenameFrom(..) => 3,
            _ => 2,
        });
        plan
    }

    /// The steps that take every account out of the groups that keyvouch has put it in.
    pub fn leaving_groups(ledger: &Ledger, system: &System) -> Self {
        let mut plan = Self::default();
        ledger.entries.iter().for_each(|(login, entry)| plan.leave(login, entry, system, None));
        plan
    }

    /// `user` is `None` for a directory's account, of which only the groups can change.
    fn open(
        &mut self,
        wanted: &Wanted,
        open: &WantedAccount,
        entry: &LedgerEntry,
        user: Option<LocalUser>,
        system: &System,
    ) {
        let PersonalAccount { login, uid, gid, shell, .. } = open.account;
        let first = self.steps.len();
        for (grant, privileges) in &open.grants {
            let until = grant.expires_at.map(|at| wanted.local_time(at));
            self.rules.extend(Rule::new(entry.uid, grant, privileges, until));
        }
        self.leave(login, entry, system, Some(open));
        for group in open.groups() {
            match system.is_member(login.as_str(), group.as_str()) {
                Some(true) => {}
                Some(false) => self.add(login, Action::Join(group.clone())),
                None => self.note(
                    login,
                    AccountProblemKind::Other,
                    format!("/etc/group has no group {group}; make it"),
                ),
            }
        }
        self.steps[first..].iter_mut().for_each(|step| step.is_urgent |= open.is_awaited());

        let Some(user) = user else { return };
        match user.expiry {
            Expiry::Unknown if entry.origin == AccountOrigin::Made => {
                self.add(login, Action::RestoreShadow)
            }
            Expiry::ByUs => self.add(login, Action::Reopen(entry.expires_on)),
            Expiry::ByAdmin => {
                let detail =
                    format!("someone else has expired it; to open it, run `usermod -e '' {login}`");
                self.note(login, AccountProblemKind::Missing, detail);
            }
            Expiry::Unknown | Expiry::Open(_) => {}
        }
        let (old, new) = (Ids { uid: user.uid, gid: user.gid }, Ids { uid: *uid, gid: *gid });
        if entry.origin == AccountOrigin::Made && old != new {
            self.add(login, Action::Renumber { old, new });
        }
        let is_new =
            |shell: &&Shell| shell.as_str() != user.shell && Path::new(shell.as_str()).exists();
        if let Some(shell) = shell.as_ref().filter(is_new) {
            self.add(login, Action::SetShell(shell.clone()));
        }
    }

    fn close(
        &mut self,
        wanted: &Wanted,
        login: &Account,
        entry: &LedgerEntry,
        user: Option<LocalUser>,
        system: &System,
    ) {
        let is_stopped = wanted.stopped.contains(&entry.person);
        let is_spared = !is_stopped && wanted.break_glass.contains(login);
        let first = self.steps.len();
        match user.filter(|_| !is_spared).map(|user| user.expiry) {
            Some(Expiry::Open(day)) => self.add(login, Action::Expire(day)),
            Some(Expiry::Unknown) => self.add(login, Action::Expire(None)),
            Some(Expiry::ByUs | Expiry::ByAdmin) | None => {}
        }
        self.leave(login, entry, system, None);
        self.steps[first..].iter_mut().for_each(|step| step.is_urgent |= is_stopped);
        self.stopped.extend(is_stopped.then_some(entry.uid));
    }

    fn leave(
        &mut self,
        login: &Account,
        entry: &LedgerEntry,
        system: &System,
        open: Option<&WantedAccount>,
    ) {
        let kept = open.map(WantedAccount::groups).unwrap_or_default();
        for group in entry.groups.iter().filter(|group| !kept.contains(group)) {
            let is_member = system.is_member(login.as_str(), group.as_str()) == Some(true);
            self.add(login, Action::Leave { group: group.clone(), is_member });
        }
    }

    fn add(&mut self, login: &Account, action: Action) {
        let is_urgent = match &action {
            // Until its record is right, an account cannot even be stopped.
            Action::FinishRenumbering { .. } | Action::Forget => true,
            Action::Leave { group, .. } => is_root_group(group.as_str()),
            _ => false,
        };
        self.steps.push(Step { login: login.clone(), action, is_urgent });
    }

    fn note(&mut self, login: &Account, kind: AccountProblemKind, detail: String) {
        self.problems.push(AccountProblem { kind, account: Some(login.clone()), detail });
    }
}
