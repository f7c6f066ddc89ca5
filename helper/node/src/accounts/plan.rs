//! Works out what must change for the node's accounts to be as the list wants them.

use std::collections::HashMap;
use std::path::Path;

use keylist::Account;
use keylist::accounts::{AccountProblem, AccountProblemKind};
use keylist::list::PersonalAccount;
use keyvouch_lookup::ledger::{AccountOrigin, LedgerEntry};

use super::ledger::Ledger;
use super::making::{Ids, NewAccount};
use super::steps::{Action, Step};
use super::sudoers::Rule;
use super::system::{Expiry, LocalUser, System};
use super::wanted::{Wanted, WantedAccount};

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
        let mut unserved =
            HashMap::<_, _>::from_iter(wanted.open.iter().map(|open| (open.person, open)));
        let mut under_other_names = HashMap::new();
        for (login, entry) in &ledger.entries {
            let user = system.users.get(login.as_str()).copied();
            let open =
                unserved.get(&entry.person).copied().filter(|open| open.account.login == *login);
            match (entry.origin, user) {
                (AccountOrigin::Making, _) => plan.add(login, Action::Discard(entry.uid)),
                (_, Some(user)) if user.uid != entry.uid && Some(user.uid) == entry.next_uid => {
                    plan.add(login, Action::RecordUid(user.uid));
                }
                (_, Some(user)) if user.uid != entry.uid => plan.add(login, Action::Forget),
                // It was deleted, or /etc/passwd is being edited. If it is wanted, it is made again.
                (AccountOrigin::Made | AccountOrigin::Adopted, None) => continue,
                _ => match open {
                    Some(open) => plan.open(wanted, open, entry, user, system),
                    None => {
                        under_other_names
                            .extend(user.map(|user| (&entry.person, (login, user.gid))));
                        plan.close(
                            login,
                            entry,
                            user,
                            system,
                            wanted.stopped.contains(&entry.person),
                        );
                    }
                },
            }
            if open.is_some() {
                unserved.remove(&entry.person);
            }
        }
        for open in wanted.open.iter().filter(|open| unserved.contains_key(open.person)) {
            let PersonalAccount { login, uid, gid, shell, .. } = open.account;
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
            Action::Leave { .. } | Action::Expire => 1,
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
        self.steps[first..].iter_mut().for_each(|step| step.is_urgent = open.is_awaited());

        let Some(user) = user else { return };
        match user.expiry {
            Expiry::Unknown if entry.origin == AccountOrigin::Made => {
                self.add(login, Action::RestoreShadow)
            }
            Expiry::ByUs => self.add(login, Action::Reopen),
            Expiry::ByAdmin => {
                let detail =
                    format!("someone else has expired it; to open it, run `usermod -e '' {login}`");
                self.note(login, AccountProblemKind::Missing, detail);
            }
            Expiry::Unknown | Expiry::Open => {}
        }
        let (old, new) = (Ids { uid: user.uid, gid: user.gid }, Ids { uid: *uid, gid: *gid });
        if entry.origin == AccountOrigin::Made && old != new {
            self.add(login, Action::Renumber { old, new });
        }
        match shell.as_ref().filter(|shell| shell.as_str() != user.shell) {
            Some(shell) if Path::new(shell.as_str()).exists() => {
                self.add(login, Action::SetShell(shell.clone()))
            }
            Some(shell) => self.note(
                login,
                AccountProblemKind::Other,
                format!("there is no {shell}, so it keeps its shell"),
            ),
            None => {}
        }
    }

    fn close(
        &mut self,
        login: &Account,
        entry: &LedgerEntry,
        user: Option<LocalUser>,
        system: &System,
        is_stopped: bool,
    ) {
        let first = self.steps.len();
        if user.is_some_and(|user| matches!(user.expiry, Expiry::Open | Expiry::Unknown)) {
            self.add(login, Action::Expire);
        }
        self.leave(login, entry, system, None);
        self.steps[first..].iter_mut().for_each(|step| step.is_urgent = is_stopped);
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
        // Until its record is right, nothing else can be done to an account, not even stopping it.
        let is_urgent = matches!(action, Action::RecordUid(_) | Action::Forget);
        self.steps.push(Step { login: login.clone(), action, is_urgent });
    }

    fn note(&mut self, login: &Account, kind: AccountProblemKind, detail: String) {
        self.problems.push(AccountProblem { kind, account: Some(login.clone()), detail });
    }
}
