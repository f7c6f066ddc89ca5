//! What a change may do while a rollback is unresolved, which is while any cluster is halted.

use keylist::Name;

use crate::audit::effect::{Effect, Reach};
use crate::auth::Action;
use crate::error::{Code, Error, Result};
use crate::write::{Recorded, Write};

const RESUME: &str = "an admin on the service's host must run `keyvouch cluster resume`";

pub(crate) fn no_enrolment() -> Error {
    Error::new(Code::Halted, "the database was rolled back, so no node can enrol").hint(RESUME)
}

impl Write<'_> {
    /// A rollback may have revived any credential, or its rights, so none is trusted but the host's.
    pub(crate) fn check_is_hosts_admin(&self) -> Result<()> {
        if self.actor.credential.as_ref().is_some_and(|credential| credential.is_hosts) {
            return Ok(());
        }
        let cause = "the database was rolled back, so only the admin token of the service's host may give access";
        Err(Error::new(Code::Halted, cause).hint(RESUME))
    }

    pub(crate) async fn check_may_give(&mut self) -> Result<()> {
        if self.db.halted_clusters().await?.is_empty() {
            Ok(())
        } else {
            self.check_is_hosts_admin()
        }
    }

    /// Adds to a removal's error that its target may be among what the database has lost.
    pub(crate) async fn blame_rollback(&mut self, error: Error) -> Error {
        let is_missing = error.code == Code::NotFound || error.is_about("person");
        if !is_missing || self.db.halted_clusters().await.unwrap_or_default().is_empty() {
            return error;
        }
        error.hint(format!("the database was rolled back, so it may be lost and still work on nodes: {RESUME}; then repeat this"))
    }

    fn effects_in<'a>(&'a self, name: &'a Name) -> impl Iterator<Item = &'a Effect> {
        let is_there = move |it: &&Recorded| it.cluster.as_ref().is_none_or(|own| own == name);
        self.recorded.iter().filter(is_there).map(|recorded| &recorded.effect)
    }

    /// Fails if this write must not be stored. If it takes access away and some nodes will not
    /// hear of that, returns the error to give once it is stored.
    pub(crate) async fn check_halts(&mut self, is_removal: bool) -> Result<Option<Error>> {
        let halted = self.db.halted_clusters().await?;
        if halted.is_empty() {
            return Ok(None);
        }
        if self.recorded.iter().any(|recorded| recorded.effect.gives > Reach::Nothing) {
            self.check_is_hosts_admin()?;
        }
        let gives = |name| self.effects_in(name).any(|effect| effect.gives == Reach::Access);
        if let Some(name) = halted.iter().find(|name| gives(name)) {
            let late =
                format!("cluster {name} is halted, so its nodes get this only once it is resumed");
            self.warnings.push(late);
        }
        // A removal that finds nothing to remove may be of something that the database has lost.
        let is_idle = is_removal && self.recorded.is_empty();
        let takes = |name| self.effects_in(name).any(|effect| effect.takes == Reach::Access);
        let missed = Vec::from_iter(halted.iter().filter(|name| is_idle || takes(name)));
        if self.is_dry_run || missed.is_empty() {
            return Ok(None);
        }
        let visible = missed.iter().find(|name| self.actor.may(Action::View(Some(name.as_str()))));
        let cluster = visible.map_or("a cluster".into(), |name| format!("cluster {name}"));
        let (start, end) = match is_idle {
            true => ("nothing was changed", "then repeat this"),
            false => (
                "this is stored",
                "nodes then get it. `keyvouch revocation list` shows the bans that are stored",
            ),
        };
        let cause = format!(
            "{start}, but the database was rolled back: {cluster} is halted, so running agents get new bans, but no node gets a new list"
        );
        Ok(Some(Error::new(Code::Halted, cause).hint(format!("{RESUME}; {end}"))))
    }
}
