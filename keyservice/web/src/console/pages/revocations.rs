//! The list of revocations, and their receipts. `console.js` polls a receipt while it may change.

use keylist::Name;
use keylist::head::NodeStatus;
use keyvouch_api::Cursor;
use keyvouch_api::made::Made;
use keyvouch_api::revocations::{Cause, Obstacle, Receipt, Revocation, RevocationKind, Standing};
use keyvouch_core::revocations::follow_up::FollowUp;

use crate::console::charts::Marks;
use crate::console::prelude::*;

#[derive(Template)]
#[template(path = "revocations.html")]
struct RevocationsPage<'a> {
    req: &'a ConsoleRequest,
    revocations: Listing<Revocation>,
    unconfirmed: Vec<Name>,
}

pub async fn list(req: ConsoleRequest) -> PageResult {
    let after = req.input.after()?;
    let (revocations, unconfirmed) = req.app.newest_revocations(&req.actor, after).await?;
    req.show("Revocations", RevocationsPage { req: &req, revocations, unconfirmed })
}

#[derive(Template)]
#[template(path = "receipt.html")]
struct ReceiptPage<'a> {
    req: &'a ConsoleRequest,
    pending: u64,
    marks: Marks,
    next: Option<Cursor>,
    /// The first few confirmed nodes, as (cluster, node).
    confirmed: Vec<(Name, Name)>,
    remaining: Vec<Access>,
    made: Vec<Made>,
    bot_tokens: Vec<Made>,
    receipt: Receipt,
}

pub async fn receipt(req: ConsoleRequest) -> PageResult {
    let page_from =
        |first| req.app.receipt_page(&req.actor, req.input.text("id"), first..first + ROWS as u64);
    let mut first = req.input.after()?.map_or(0, |cursor| cursor.number.unsigned_abs());
    let mut receipt = page_from(first).await?;
    // As nodes confirm, the later pages run empty. They then show the last one that is not.
    if first > 0 && receipt.pending.is_empty() {
        let last = (receipt.nodes_total - receipt.nodes_confirmed).saturating_sub(1);
        first = last - last % ROWS as u64;
        receipt = page_from(first).await?;
    }
    let (end, pending) = (first + ROWS as u64, receipt.nodes_total - receipt.nodes_confirmed);
    let FollowUp { still_works, made, bot_tokens, .. } =
        req.app.follow_up(&req.actor, &receipt).await?;
    let page = ReceiptPage {
        remaining: still_works,
        made,
        bot_tokens,
        req: &req,
        pending,
        marks: Marks::new(vec![("current", receipt.nodes_confirmed), ("pending", pending)]),
        next: (end < pending).then(|| (end as i64).into()),
        confirmed: match req.may_view_any() {
            true => req.app.confirmed_nodes(&req.actor, &receipt.revocation.id).await?,
            false => Vec::new(),
        },
        receipt,
    };
    req.show("Receipt", page)
}

/// Other keys of a revoked person have a table of their own.
fn has_other_than_keys(obstacles: &[Obstacle]) -> bool {
    obstacles.iter().any(|obstacle| obstacle.cause != Cause::OtherKey)
}
