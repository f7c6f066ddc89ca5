//! Replaying what ties people and groups to the identity provider.

use keylist::{Fingerprint, PersonName};
use keyvouch_api::people::Identity;

use crate::prelude::*;
use crate::scim::sql::{ScimGroup, ScimUser};
use crate::{groups, people};

pub async fn link(
    write: &mut Write<'_>,
    name: &PersonName,
    identity: Identity,
    key: Option<Fingerprint>,
) -> Result<()> {
    let name = people::find(&mut write.db, name.as_str()).await?.name;
    write.link(&name, identity, key).await
}

pub async fn rename_person(
    write: &mut Write<'_>,
    old: &PersonName,
    new: &PersonName,
) -> Result<()> {
    let old = people::find(&mut write.db, old.as_str()).await?.name;
    write.rename_person(&old, new).await.map(drop)
}

pub async fn rename_group(write: &mut Write<'_>, old: &Name, new: &Name) -> Result<()> {
    groups::find(&mut write.db, old.as_str()).await?;
    if write.db.group(new.as_str()).await?.is_some() {
        return Err(Error::conflict(format!("another group {new} exists")));
    }
    Ok(write.db.rename_group(old, new).await?)
}

pub async fn put_user(write: &mut Write<'_>, mut user: ScimUser) -> Result<()> {
    user.person = people::find(&mut write.db, user.person.as_str()).await?.name;
    Ok(write.db.put_scim_user(&user).await?)
}

pub async fn put_group(write: &mut Write<'_>, group: ScimGroup) -> Result<()> {
    groups::find(&mut write.db, group.group.as_str()).await?;
    Ok(write.db.put_scim_group(&group).await?)
}
