//! Reads the output of `keyvouch-helper scan`.

use keylist::Name;
use keylist::scan::Scan;

use crate::Unreadable;
use crate::found::{KeyMetadata, Level, Reader};
use crate::lines::without_bad_comment;
use crate::tree::Node;

pub const VERSION_FIELD: &str = "keyvouch_scan";

pub fn read(reader: &mut Reader<'_>, document: &Node) -> Result<(), Unreadable> {
    crate::export::check_version(document, VERSION_FIELD)?;
    let Scan { node, strays, gaps, .. } = document.parse().map_err(|cause| {
        Unreadable::at(document.line, format!("the scan is damaged ({cause}); scan again"))
    })?;
    for (stray, item) in strays.iter().zip(document.items_at(&["strays"])) {
        let line = item.at(&["line"]).unwrap_or(item).line;
        if stray.live {
            grant(reader, line, &node, &stray.account, &stray.line);
        } else {
            reader.skip(
                line,
                format!("{:.200} is inert: sshd on {node} does not read it", stray.source),
            );
        }
    }
    for (gap, item) in gaps.iter().zip(document.items_at(&["gaps"])) {
        reader.warn(item.line, format!("the scan of {node} has a gap: {gap:.500}"));
    }
    if strays.is_empty() {
        reader.remark(document.line, Level::Note, format!("the scan of {node} found no key"));
    }
    Ok(())
}

pub fn grant(reader: &mut Reader<'_>, line: usize, node: &Name, account: &str, text: &str) {
    let info = KeyMetadata {
        account: Some(account),
        nodes: reader.only_on(node),
        ..KeyMetadata::default()
    };
    reader.key(line, without_bad_comment(text), &info);
}
