//! Replaying new roles, tokens and join tokens.

use keylist::Time;
use keyvouch_api::join_tokens::JoinToken;
use keyvouch_api::roles::{RoleBinding, Token};

use crate::audit::event::NewCredential;
use crate::db::{Author, Origin};
use crate::grants::rules::outlasts;
use crate::prelude::*;
use crate::recovery::report::{Applied, Gap, Halts};
use crate::{bots, people};

const NO_SECRET: Gap = Gap { lacks: "the digest of its secret", halts: Halts::None };

pub async fn add_role(write: &mut Write<'_>, mut binding: RoleBinding, by: Author) -> Result<()> {
    binding.person =
        people::check_holder(&mut write.db, &binding.person, &binding.group, &binding.bot).await?;
    if write.db.same_role_binding(&binding).await?.is_none() {
        write.db.insert_role_binding(&binding, &write.origin.by(by)).await?;
    }
    Ok(())
}

pub async fn move_role_expiry(
    write: &mut Write<'_>,
    before: Option<Time>,
    binding: RoleBinding,
) -> Result<()> {
    if outlasts(binding.expires_at, before)
        && write.db.role_binding(binding.id.as_str()).await?.is_none()
    {
        return Err(Error::conflict("the role is gone"));
    }
    Ok(write.db.set_role_expiry(&binding).await?)
}

pub async fn add_token(write: &mut Write<'_>, new: NewCredential<Token>) -> Applied {
    let NewCredential { mut token, digest: Some(digest), by, by_token } = new else {
        return Ok(Some(NO_SECRET));
    };
    // The record also names the bot whose token made this one, but only a token with no role is the bot's own.
    token.bot.take_if(|_| token.role.is_some());
    if let Some(bot) = &token.bot {
        bots::find(&mut write.db, bot.as_str()).await?;
    }
    write
        .db
        .insert_token(&token, digest, &Origin { token: by_token, ..write.origin.by(by) })
        .await?;
    Ok(None)
}

pub async fn add_join_token(
    write: &mut Write<'_>,
    cluster: &ClusterRow,
    new: NewCredential<JoinToken>,
) -> Applied {
    let NewCredential { token, digest: Some(digest), by, by_token } = new else {
        return Ok(Some(NO_SECRET));
    };
    let origin = Origin { token: by_token, ..write.origin.by(by) };
    write.db.insert_join_token(&cluster.name, &token, digest, &origin).await?;
    Ok(None)
}
