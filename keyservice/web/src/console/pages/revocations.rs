//! The list of revocations, and their receipts. `console.js` polls a receipt while it may change.

use askama::Template;
use keylist::Name;
use keylist::head::NodeStatus;
use keyvouch_api::revocations::{Made, Receipt, Revocation};
use keyvouch_api::{Cursor, Listing};
use keyvouch_core::access::pages::Way;
use keyvouch_core::auth::action::Action;
use keyvouch_core::page::ROWS;
use keyvouch_core::revocations::aftermath::Aftermath;

use crate::console::drawings::Marks;
use crate::console::visit::{ConsoleRequest, Page};
use crate::console::{paths, show};

#[derive(Template)]
#[template(path = "revocations.html")]
struct Revocations<'a> {
    v: &'a ConsoleRequest,
    revocations: Listing<Revocation>,
    unconfirmed: Vec<Name>,
}

pub async fn list(v: ConsoleRequest) -> Page {
    let after = v.input.after()?;
    let (revocations, unconfirmed) = v.app.newest_revocations(&v.actor, after).await?;
    v.show("Revocations", Revocations { v: &v, revocations, unconfirmed })
}

#[derive(Template)]
#[template(path = "receipt.html")]
struct ReceiptPage<'a> {
    v: &'a ConsoleRequest,
    pending: u64,
    marks: Marks,
    next: Option<Cursor>,
    /// The first few confirmed nodes, as (cluster, node).
    confirmed: Vec<(Name, Name)>,
    remaining: Listing<Way>,
    made: Vec<Made>,
    bot_tokens: Vec<Made>,
    receipt: Receipt,
}

pub async fn receipt(v: ConsoleRequest) -> Page {
    let first = v.input.after()?.map_or(0, |cursor| cursor.number.unsigned_abs());
    let end = first + ROWS as u64;
    let receipt = v.app.receipt_page(&v.actor, v.input.text("id"), first..end).await?;
    let pending = receipt.nodes_total - receipt.nodes_confirmed;
    let Aftermath { still_works, made, bot_tokens, .. } =
        v.app.aftermath(&v.actor, &receipt).await?;
    let page = ReceiptPage {
        remaining: Way::first_of(still_works),
        made,
        bot_tokens,
        v: &v,
        pending,
        marks: Marks::new(vec![("current", receipt.nodes_confirmed), ("pending", pending)]),
        next: (end < pending).then(|| (end as i64).into()),
        confirmed: match v.may_view_any() {
            true => v.app.confirmed_nodes(&v.actor, &receipt.revocation.id).await?,
            false => Vec::new(),
        },
        receipt,
    };
    v.show("Receipt", page)
}
