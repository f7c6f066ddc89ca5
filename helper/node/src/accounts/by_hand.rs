//! What only an operator decides: that an account which keyvouch did not make is a person's, and
//! that an account is deleted.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use keylist::Account;
use keylist::list::AccountPages;
use keyvouch_lookup::ledger::{AccountOrigin, LedgerEntry};

use super::crontab;
use super::ledger::Ledger;
use super::system::SystemFiles;
use super::wanted::{Wanted, WantedAccount};
use crate::install::access;
use crate::local_node::LocalNode;
use crate::output::say;
use crate::program::tool;
use crate::users;

/// UIDs below this are the system's and its services'.
const FIRST_HUMAN: u32 = 1000;

/// Adopts these accounts, or with none named each one whose name and UID are both a person's. It
/// adopts all of them or none.
pub fn adopt(local: &LocalNode, logins: &[Account], force: bool) -> Result<()> {
    let mut ledger = Ledger::default();
    let _lock = ledger.lock()?;
    let mut pages = AccountPages::default();
    let wanted = Wanted::read(local, &mut pages)?;
    let is_wanted = |login: &&Account| wanted.open.iter().any(|open| open.account.login == **login);
    if let Some(login) = logins.iter().find(|login| !is_wanted(login)) {
        anyhow::bail!(
            "no own-account grant gives anyone the account {login} here; add one, and run `keyvouch-helper sync`"
        );
    }
    let files = SystemFiles::read()?;
    let system = files.parse();
    let others = access::grants(&mut local.cache()?)?;

    let mut adopted = Vec::new();
    for WantedAccount { person, account, .. } in &wanted.open {
        let login = &account.login;
        if !logins.is_empty() && !logins.contains(login) {
            continue;
        }
        let old = ledger.entries.get(login);
        let uid = match users::named(login.as_str()).map(|user| user.uid.as_raw()) {
            Some(uid) if old.is_some_and(|old| (&old.person, old.uid) == (*person, uid)) => {
                continue;
            }
            uid if logins.is_empty() && uid != Some(account.uid) => continue,
            uid => uid.with_context(|| format!("there is no account {login} to adopt"))?,
        };
        ensure!(
            !login.as_str().starts_with(['-', '+']),
            "the node's tools would misread the name {login}; rename the account"
        );
        ensure!(
            uid != 0,
            "{login} is root, which no person's leaving may close; grant it with --account"
        );
        ensure!(
            ledger.entries.iter().all(|(other, entry)| entry.uid != uid
                || other == login
                || entry.person == **person),
            "{login} has the UID of another person's account; give it one of its own first"
        );
        ensure!(
            force || uid >= FIRST_HUMAN,
            "{login} is a system account, whose processes would end with the person's access; add --force"
        );
        let shared = others
            .iter()
            .map(|(_, grant)| grant)
            .find(|grant| grant.account == *login && grant.person().is_none());
        if let Some(grant) = shared.filter(|_| !force) {
            anyhow::bail!(
                "grant {} opens {login} too, and would stop working with the person's access; remove it, or add --force",
                grant.id
            );
        }
        let origin = if system.users.contains_key(login.as_str()) {
            AccountOrigin::Adopted
        } else {
            AccountOrigin::Directory
        };
        let groups = old.map(|old| old.groups.clone()).unwrap_or_default();
        adopted.push((
            *account,
            LedgerEntry {
                person: (*person).clone(),
                origin,
                uid,
                next_uid: None,
                expires_on: None,
                groups,
            },
        ));
    }
    if adopted.is_empty() {
        say("There is nothing to adopt.");
    }
    for (account, entry) in adopted {
        let (login, uid) = (&account.login, entry.uid);
        let remarks = [
            (uid != account.uid)
                .then(|| format!(" It keeps the UID {uid}, and not the person's {}.", account.uid)),
            (entry.origin == AccountOrigin::Directory)
                .then(|| " It is a directory's, so this node cannot expire it.".into()),
        ];
        ledger.put(login, entry)?;
        say(format!("Adopted {login}.{}", String::from_iter(remarks.into_iter().flatten())));
    }
    Ok(())
}

pub fn delete(local: &LocalNode, login: &Account, with_home: bool) -> Result<()> {
    let mut ledger = Ledger::default();
    let _lock = ledger.lock()?;
    let entry = ledger
        .entries
        .get(login)
        .with_context(|| format!("keyvouch neither made nor adopted {login}; use `userdel`"))?;
    if local.manages_accounts() {
        let mut pages = AccountPages::default();
        let wanted = Wanted::read(local, &mut pages)?;
        let is_in_use = wanted
            .open
            .iter()
            .any(|open| *open.person == entry.person && open.account.login == *login);
        ensure!(!is_in_use, "a grant still gives {login} to its person; remove that first");
    }
    let user = users::named(login.as_str()).filter(|user| user.uid.as_raw() == entry.uid);
    let Some(user) = user.filter(|_| entry.origin != AccountOrigin::Directory) else {
        say(format!("{login} is not this node's to delete, and is no longer keyvouch's."));
        return ledger.forget(login);
    };
    crontab::remove(login, entry.uid)?;
    tool("userdel", &[&["-r"][..usize::from(with_home)], &[login.as_str()]].concat())?;
    ledger.forget(login)?;
    let home: &Path = &user.dir;
    say(match home.exists() {
        true => format!("Deleted {login}. Its home {} stays.", home.display()),
        false => format!("Deleted {login}."),
    });
    Ok(())
}
