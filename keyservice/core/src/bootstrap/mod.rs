//! What a new machine is given: a join token, the helper, and a signed list of break-glass keys.

pub mod helpers;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keylist::bootstrap::{Bootstrap, Rechecked, SignedBootstrap};
use keylist::head::FORMAT;
use keylist::list::{Grant, KeyRecord};
use keylist::{Digest, Fingerprint, Labels, PublicKey};
use keyvouch_api::bootstrap::{BootstrapQuery, Helper, NewBootstrap};
use keyvouch_api::join_tokens::{CreateJoinToken, JoinToken};

use self::helpers::Helpers;
use crate::clusters::lookup::find_cluster;
use crate::join_tokens::MakeJoinToken;
use crate::lists::sql::EffectiveGrant;
use crate::prelude::*;

/// Byte limits on the JSON of a bootstrap list's keys and labels. They keep a machine's boot config
/// within 16 KiB, the smallest limit on user data of any cloud.
const KEYS_ROOM: usize = 6 * 1024;
const LABELS_ROOM: usize = 512;

impl Service {
    pub fn with_helper_binaries(mut self, helpers: Helpers) -> Self {
        self.helpers = Arc::new(helpers);
        self
    }

    pub async fn create_bootstrap(
        &self,
        actor: &Actor,
        cluster: &str,
        query: BootstrapQuery,
        request: CreateJoinToken,
    ) -> Result<NewBootstrap> {
        actor.authorize(Action::ManageJoinTokens(cluster))?;
        let row = find_cluster(&mut self.store.read().await?, cluster).await?;
        self.check_may_sign().await?;
        let effective_grants = break_glass(&mut self.store.read().await?, &row).await?;
        let mut helpers = self.with_helpers(Helpers::keep_current).await??;
        let joining = self.run(actor, MakeJoinToken(cluster, request)).await?;

        let token = &joining.join_token;
        let (keys, mut warnings) = choose(effective_grants, token);
        let lacks_node =
            |helper: &mut Helper| helper.node_sha256.is_some() && query.with_node != Some(true);
        if helpers.extract_if(.., lacks_node).count() > 0 {
            warnings.push("this config installs no helper; upgrade the `keyvouch` command".into());
        }
        let has_room = json_size(&token.labels) <= LABELS_ROOM;
        let list = Bootstrap {
            format: FORMAT,
            cluster: row.name,
            labels: if has_room { token.labels.clone() } else { Labels::new() },
            issued_at: token.created_at,
            // A machine that boots just before the token expires still gets the full `max_offline`.
            expires_at: token.expires_at + row.settings.max_offline,
            keys,
        };
        let keyring = self.keyring();
        Ok(NewBootstrap {
            joining,
            list: list.sign(&keyring.signing_key, &keyring.certificate),
            list_expires_at: list.expires_at,
            break_glass_keys: list.keys.len(),
            helpers,
            warnings,
        })
    }

    /// Re-signs a bootstrap list without the grants that have since ended. This needs no
    /// credential, because the reply never reveals more than the list that the caller sent.
    pub async fn recheck_bootstrap(&self, signed: &SignedBootstrap) -> Result<Rechecked> {
        self.check_may_sign().await?;
        let keyring = self.keyring();
        let list = signed.verify_under_any_root(&keyring.trust);
        let list = list.map_err(|_| Error::invalid("list", "this service did not sign it"))?;
        let mut db = self.store.read().await?;
        let effective_grants = match db.cluster(list.cluster.as_str()).await? {
            Some(cluster) => break_glass(&mut db, &cluster).await?,
            None => Vec::new(),
        };
        let stands = |(key, grant): &(PublicKey, Grant)| {
            let is_it = |effective: &EffectiveGrant| {
                (&effective.id, &effective.public_key, &effective.account, &effective.options)
                    == (&grant.id, key, &grant.account, &grant.options)
            };
            effective_grants.iter().any(is_it)
        };
        let keys = records(list.grants().filter(stands));
        let list = Bootstrap { keys, ..list }.sign(&keyring.signing_key, &keyring.certificate);
        Ok(Rechecked { list, chain: keyring.trust.chain() })
    }

    pub async fn helper(&self, sha256: &str) -> Result<Arc<[u8]>> {
        let found = match sha256.parse::<Digest>() {
            Ok(digest) => self.with_helpers(move |helpers| helpers.get(digest)).await?,
            Err(_) => None,
        };
        found.ok_or_else(|| {
            Error::new(Code::NotFound, "there is no such helper")
                .hint("run `keyvouch bootstrap` again")
        })
    }

    async fn with_helpers<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Helpers) -> T + Send + 'static,
    ) -> Result<T> {
        let helpers = self.helpers.clone();
        Ok(tokio::task::spawn_blocking(move || work(&helpers))
            .await
            .map_err(anyhow::Error::from)?)
    }
}

/// Returns the break-glass grants to sign. Fails if the cluster is halted.
async fn break_glass(db: &mut Db, cluster: &ClusterRow) -> Result<Vec<EffectiveGrant>> {
    if cluster.halted_at.is_some() {
        let name = &cluster.name;
        return Err(Error::new(Code::Halted, format!("cluster {name} is halted after a rollback"))
            .hint(format!("see `keyvouch cluster show {name}`")));
    }
    crate::access::break_glass::grants(db, cluster).await
}

/// Chooses the grants for the token's bootstrap list. Also returns warnings about omitted grants.
fn choose(grants: Vec<EffectiveGrant>, token: &JoinToken) -> (Vec<KeyRecord>, Vec<String>) {
    let mut chosen = Vec::new();
    let mut room = KEYS_ROOM;
    let mut left_out = BTreeMap::<&str, Vec<String>>::new();
    // Keys and accounts with an omitted grant. sshd uses the first matching line, so their later
    // grants are omitted too, or those would apply in its place.
    let mut closed = HashSet::new();
    for effective in grants {
        let grant = Grant { nodes: None, ..effective.grant() };
        let size =
            json_size(&KeyRecord::new(&effective.public_key, std::slice::from_ref(&grant))) + 1;
        let is_selected = match (&effective.nodes, &token.replace) {
            (None, _) => Some(true),
            (Some(nodes), Some(name)) => Some(nodes.matches(name, &token.labels)),
            (Some(nodes), None) => nodes.matches_unnamed(&token.labels),
        };
        let line = (effective.fingerprint, effective.account);
        let reason = match is_selected {
            Some(false) => continue,
            None => "they depend on the node's name, which is not known before it enrols",
            _ if grant.is_authority() => "a CA's certificates cannot be checked for revocation",
            _ if closed.contains(&line) => "an older grant of the same key is left out",
            _ if size > room => "there is no room; limit some with --nodes, or use Ed25519 keys",
            _ => {
                room -= size;
                chosen.push((effective.public_key, grant));
                continue;
            }
        };
        closed.insert(line);
        left_out.entry(reason).or_default().push(grant.id.to_string());
    }
    let warning = |(reason, ids): (_, Vec<String>)| {
        let more = if ids.len() > 3 { format!(" and {} more", ids.len() - 3) } else { "".into() };
        let named = ids[..ids.len().min(3)].join(", ");
        format!("break-glass grants {named}{more} work only after enrolment: {reason}")
    };
    let mut warnings = Vec::from_iter(left_out.into_iter().map(warning));
    if chosen.is_empty() {
        warnings.push(
            "no key will work before enrolment; grant one with `keyvouch key add --break-glass`"
                .into(),
        );
    }
    (records(chosen), warnings)
}

fn records(grants: impl IntoIterator<Item = (PublicKey, Grant)>) -> Vec<KeyRecord> {
    let mut by_key = BTreeMap::<Fingerprint, (PublicKey, Vec<Grant>)>::new();
    for (key, grant) in grants {
        by_key.entry(key.fingerprint()).or_insert((key, Vec::new())).1.push(grant);
    }
    by_key.values().map(|(key, grants)| KeyRecord::new(key, grants)).collect()
}

fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX / 2, |json| json.len())
}
