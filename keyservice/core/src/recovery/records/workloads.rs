//! Replaying issuers, trusts and join rules.

use keyvouch_api::roles::Token;
use keyvouch_api::workloads::{Issuer, JoinRule, Trust};

use crate::bots;
use crate::db::Author;
use crate::prelude::*;
use crate::workloads::issuers;

pub async fn add_issuer(write: &mut Write<'_>, issuer: Issuer, by: Author) -> Result<()> {
    if write.db.issuer(issuer.name.as_str()).await?.is_some() {
        return Err(Error::conflict("an issuer of that name has been added since"));
    }
    Ok(write.db.put_issuer(&issuer, &write.origin.by(by)).await?)
}

pub async fn set_issuer_keys(write: &mut Write<'_>, issuer: Issuer, by: Author) -> Result<()> {
    issuers::find(&mut write.db, issuer.name.as_str()).await?;
    Ok(write.db.put_issuer(&issuer, &write.origin.by(by)).await?)
}

pub async fn add_trust(write: &mut Write<'_>, trust: Trust, by: Author) -> Result<()> {
    bots::find(&mut write.db, trust.bot.as_str()).await?;
    issuers::find(&mut write.db, trust.issuer.as_str()).await?;
    Ok(write.db.insert_trust(&trust, &write.origin.by(by)).await?)
}

pub async fn add_join_rule(write: &mut Write<'_>, rule: JoinRule, by: Author) -> Result<()> {
    issuers::find(&mut write.db, rule.issuer.as_str()).await?;
    Ok(write.db.insert_join_rule(&rule, &write.origin.by(by)).await?)
}

/// Fails if the trust by which a job got this token is gone.
pub async fn check_trust(write: &mut Write<'_>, token: &Token) -> Result<()> {
    let id = token.workload.as_ref().map_or("", |job| job.rule.as_str());
    write.db.trust(id).await?.map(drop).ok_or_else(|| Error::conflict("its trust is gone"))
}
