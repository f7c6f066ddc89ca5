//! Listings of what belongs to a cluster, which cover all clusters if none is named.

use anyhow::Result;
use keylist::Name;
use keyvouch_api::PartialListing;
use keyvouch_api::clusters::Cluster;
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use crate::client::ApiClient;
use crate::output::Tabular;
use crate::session::Session;

/// An item with its cluster, which is its first column or one more of its fields.
pub struct InCluster<T>(pub Name, pub T);

impl<T: Serialize> Serialize for InCluster<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut fields = serde_json::json!(self.1);
        fields["cluster"] = self.0.as_str().into();
        fields.serialize(to)
    }
}

/// Fetches the listing `name` of each cluster that the caller may view.
pub fn of_all_clusters<T: DeserializeOwned>(
    client: &ApiClient,
    name: &str,
    filter: &impl Serialize,
) -> Result<PartialListing<InCluster<T>>> {
    let (mut items, mut left_out) = (Vec::new(), Vec::new());
    for Cluster { name: cluster, .. } in client.list(&["clusters"], &())?.items {
        let listing = client.list(&["clusters", cluster.as_str(), name], filter)?;
        items.extend(listing.items.into_iter().map(|item| InCluster(cluster.clone(), item)));
        left_out.extend(listing.left_out.map(|what| format!("in {cluster}, {what}")));
    }
    let left_out = (!left_out.is_empty()).then(|| left_out.join("; and "));
    Ok(PartialListing { items, next: None, left_out })
}

impl Session {
    /// Prints the listing `name` of the cluster, or of all. `CLUSTER` in the hint `empty` stands for it.
    pub fn list_in<T: Tabular + Serialize + DeserializeOwned + Send>(
        &self,
        cluster: Option<Name>,
        name: &str,
        filter: &(impl Serialize + Sync),
        empty: &str,
    ) -> Result<()> {
        if let Some(cluster) = cluster {
            let empty = empty.replace("CLUSTER", cluster.as_str());
            return self.list::<T>(&["clusters", cluster.as_str(), name], filter, &empty);
        }
        let results =
            self.for_each_service(None, |client| of_all_clusters::<T>(client, name, filter))?;
        let row = |InCluster(cluster, item): &InCluster<T>| [cells![cluster], item.row()].concat();
        self.print_listings(results, &[&["CLUSTER"], T::HEADER].concat(), row, || empty.into())
    }
}
