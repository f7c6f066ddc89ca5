//! Keeping the lists' section of accounts in step with people, grants and bans.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use keylist::accounts::PersonId;
use keylist::list::{AccountRecord, PersonalAccount, StoredGrant};
use keylist::{Digest, PersonName};

use super::{AccountGrant, OwnAccount};
use crate::prelude::*;

/// New records for a list's section of accounts. `None` takes a person out of it.
pub(crate) type NewRecords = BTreeMap<PersonId, Option<AccountRecord>>;

impl Write<'_> {
    /// Has the commit look at these people's accounts again, in one cluster or in all.
    pub(crate) async fn touch_accounts(
        &mut self,
        cluster: Option<&Name>,
        people: &[PersonName],
    ) -> Result<()> {
        let ids = self.db.person_ids(people).await?;
        self.changed_accounts.entry(cluster.cloned()).or_default().extend(ids);
        Ok(())
    }

    /// Call this while the grant is stored.
    pub(crate) async fn touch_accounts_of_grant(
        &mut self,
        cluster: &Name,
        grant: &Name,
    ) -> Result<()> {
        let holders = self.db.holders_of_grant(grant).await?;
        self.touch_accounts(Some(cluster), &holders).await
    }

    pub(crate) async fn touch_accounts_of_members(
        &mut self,
        group: &Name,
        people: &[PersonName],
    ) -> Result<()> {
        for cluster in self.db.clusters_with_accounts_of_group(group).await? {
            self.touch_accounts(Some(&cluster), people).await?;
        }
        Ok(())
    }

    /// Works out the records that this write changes, and marks their clusters as changed.
    pub(crate) async fn list_changed_accounts(&mut self) -> Result<()> {
        let mut changed = std::mem::take(&mut self.changed_accounts);
        let everywhere = changed.remove(&None).unwrap_or_default();
        for name in self.db.clusters_with_accounts().await? {
            let mut people = changed.remove(&Some(name.clone())).unwrap_or_default();
            people.extend(everywhere.iter().cloned());
            people.extend(self.db.person_ids_of_keys(&self.touched_keys(&name)).await?);
            let records = renew(&mut self.db, &name, people).await?;
            if !records.is_empty() {
                let cluster = self.cluster(name.as_str()).await?;
                self.touch(&cluster).accounts.extend(records);
            }
        }
        Ok(())
    }
}

/// Returns those of these people's records that differ from the listed ones, and notes them as listed.
async fn renew(db: &mut Db, cluster: &Name, people: BTreeSet<PersonId>) -> Result<NewRecords> {
    let people = Vec::from_iter(people);
    let listed = HashMap::<_, _>::from_iter(db.listed_accounts(cluster, &people).await?);
    let holders = db.holders_by_id(&people).await?;
    let accounts = super::load(db, cluster, holders).await?.into_iter();
    let mut accounts =
        HashMap::<_, _>::from_iter(accounts.map(|own| (own.holder.person_id.clone(), own)));

    let mut records = NewRecords::new();
    let mut rows = Vec::new();
    for person_id in people {
        let record = |account| AccountRecord { person: person_id.clone(), account };
        let record = match accounts.remove(&person_id).filter(|own| !own.is_stopped) {
            Some(own) => describe(own).map(|account| record(Some(account))),
            // A node may have the account of anyone who was ever listed, with processes in it.
            None => listed.contains_key(&person_id).then(|| record(None)),
        };
        let digest =
            record.as_ref().map(|record| Digest::of(serde_json::json!(record).to_string()));
        if digest != listed.get(&person_id).copied().flatten() {
            rows.push(columns! { cluster, person_id, digest });
            records.insert(person_id, record);
        }
    }
    db.put_listed_accounts(rows).await?;
    Ok(records)
}

/// `None` if no grant gives the person an account. Grants that do not fit in a record are left out,
/// since an oversized record would make a removal of access fail.
fn describe(OwnAccount { holder, grants, .. }: OwnAccount) -> Option<PersonalAccount> {
    let login = holder.login?;
    let mut room = keylist::limits::RECORD - 8 * 1024;
    let fitting = |grant: &AccountGrant| {
        let grant = grant.listed(&holder.person_id, &login);
        room = room.checked_sub(serde_json::json!(grant).to_string().len() + 1)?;
        Some(StoredGrant::new(&grant))
    };
    let grants = Vec::from_iter(grants.iter().filter_map(fitting));
    let account =
        PersonalAccount { login, uid: holder.uid, gid: holder.gid, shell: holder.shell, grants };
    Some(account).filter(|account| !account.grants.is_empty())
}
