use keyvouch_api::bots::Bot;

use crate::db::prelude::*;

row!(Bot { name, owner, created_at, created_by; roles, grants, tokens, trusts });

impl Db {
    /// Loads a bot without its roles, grants and tokens.
    pub(crate) async fn bot(&mut self, name: &str) -> Result<Option<Bot>> {
        self.first(sql!("SELECT * FROM bots WHERE name = $name")).await
    }

    pub(super) async fn bots(&mut self, window: Window) -> Result<Listing<Bot>> {
        self.listing(sql!("SELECT * FROM bots WHERE 1 = 1"), window).await
    }

    pub(super) async fn bot_in_any_case(&mut self, name: &Name) -> Result<Option<Name>> {
        let folded = name.as_str().to_ascii_lowercase();
        self.first(sql!("SELECT name FROM bots WHERE LOWER(name) = $folded")).await
    }

    pub(crate) async fn insert_bot(&mut self, name: &Name, by: &Origin) -> Result<()> {
        let seq = self.next_seq(1).await?;
        self.insert("bots", columns! { name, seq, created_at: by.at, created_by: by.by }).await
    }

    /// The clusters into which a grant or a role of the bot is a way.
    pub(crate) async fn clusters_open_to_bot(&mut self, bot: &Name) -> Result<Vec<Name>> {
        self.clusters_open_to_holder("bot", bot).await
    }

    /// Deletes the bot with its roles, grants and trusts.
    pub(super) async fn delete_bot(&mut self, name: &Name) -> Result<()> {
        for (table, column) in [("role_bindings", "bot"), ("team_grants", "bot"), ("bots", "name")]
        {
            self.run(sql!("DELETE FROM {table} WHERE {column} = $name")).await?;
        }
        Ok(())
    }
}
