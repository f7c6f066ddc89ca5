//! Reads the output of `keyvouch-helper scan`.

use keylist::Name;
use keylist::scan::Scan;

use crate::collector::{Collector, KeyMetadata};
use crate::found::{Level, Unreadable};
use crate::lines::without_bad_comment;
use crate::tree::Element;

pub const VERSION_FIELD: &str = "keyvouch_scan";

pub fn read(out: &mut Collector<'_>, document: &Element) -> Result<(), Unreadable> {
    crate::export::check_version(document, VERSION_FIELD)?;
    let Scan { node, strays, gaps, .. } = document.parse().map_err(|cause| {
        Unreadable::at(document.line, format!("the scan is damaged ({cause}); scan again"))
    })?;
    for (stray, item) in strays.iter().zip(document.items_at(&["strays"])) {
        let line = item.at(&["line"]).unwrap_or(item).line;
        if stray.live {
            grant(out, line, &node, &stray.account, &stray.line);
        } else {
            let why = format!("{:.200} is inert: sshd on {node} does not read it", stray.source);
            out.skip(line, why);
        }
    }
    for (gap, item) in gaps.iter().zip(document.items_at(&["gaps"])) {
        out.warn(item.line, format!("the scan of {node} has a gap: {gap:.500}"));
    }
    if strays.is_empty() {
        out.remark(document.line, Level::Note, format!("the scan of {node} found no key"));
    }
    Ok(())
}

pub fn grant(out: &mut Collector<'_>, line: usize, node: &Name, account: &str, text: &str) {
    let info =
        KeyMetadata { account: Some(account), nodes: out.only_on(node), ..Default::default() };
    out.key(line, without_bad_comment(text), &info);
}
