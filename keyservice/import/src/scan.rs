//! Reads the output of `keyvouch-helper scan`.

use keylist::Name;
use keylist::scan::Scan;

use crate::collector::{Collector, Source};
use crate::lines::without_bad_comment;
use crate::tree::Element;
use crate::unreadable::Unreadable;
use crate::user::Key;

pub const VERSION_FIELD: &str = "keyvouch_scan";

pub fn read(out: &mut Collector<'_>, document: &Element) -> Result<(), Unreadable> {
    crate::export::check_version(document, VERSION_FIELD)?;
    let Scan { node, strays, gaps, .. } = document.parse().map_err(|cause| {
        Unreadable::at(document.line, format!("the scan is damaged ({cause}); scan again"))
    })?;
    for (stray, item) in strays.iter().zip(document.items_at(&["strays"])) {
        let line = item.at(&["line"]).unwrap_or(item).line;
        if stray.live {
            grant(out, (&node, &gaps), &stray.account, (line, &stray.line));
        } else {
            let why = format!("{:.200} is inert: sshd on {node} does not read it", stray.source);
            out.report.cover(line, &stray.line);
            out.report.skip(line, why);
        }
    }
    for (gap, item) in gaps.iter().zip(document.items_at(&["gaps"])) {
        out.report.warn(item.line, format!("the scan of {node} has a gap: {gap:.500}"));
    }
    if strays.is_empty() {
        out.report.note(document.line, format!("the scan of {node} found no key"));
    }
    Ok(())
}

pub fn grant(
    out: &mut Collector<'_>,
    (node, gaps): (&Name, &[String]),
    account: &str,
    (line, text): (usize, &str),
) {
    let mut key = Key { line, text: without_bad_comment(text).into(), ..Key::default() };
    if out.settings.options.is_none() && gaps.contains(&Scan::match_gap(account)) {
        key.terms.refuse(format!(
            "on {node}, a Match block limits where the keys of {account:.64} work from; say the same with --options, such as 'from=\"192.0.2.0/24\"'"
        ));
    }
    out.key(key, &Source { account: Some(account), nodes: out.only_on(node), ..Source::default() });
}
