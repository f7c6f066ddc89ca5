//! Files given to `keyvouch import`, in every format.

#![no_main]

use keylist::{Line, Options, Time};
use keyvouch_fuzz::fixed;
use keyvouch_import::{self as import, Entry, Found, Settings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let settings = Settings {
        account: Some(fixed("given")),
        nodes: Some(fixed("name!=excluded")),
        ..Settings::new(fixed("prod"), Time::from_unix_ms(1_800_000_000_000))
    };
    if let Ok(found) = import::people::read(bytes, &[], settings.now) {
        let keys = found.rows.iter().flat_map(|row| &row.keys);
        keys.for_each(|(_, key)| assert_eq!(Line::parse(key).unwrap().options, None));
    }
    if let Ok(found) = import::read_plain(bytes, &settings) {
        check(&found, &settings);
        assert!(found.entries.iter().all(|entry| entry.key.account.as_str() == "given"));
    }
    let Ok(found) = import::read(bytes, &settings) else { return };
    check(&found, &settings);
    if let Some(saved) = saved_by_powershell(bytes).filter(|_| !found.entries.is_empty()) {
        assert_eq!(grants(&import::read(&saved, &settings).unwrap()), grants(&found));
    }
});

/// Asserts that the import yielded a grant or a remark, and that each grant has a valid key, has
/// not expired, and keeps the selector from `settings`.
fn check(found: &Found, settings: &Settings) {
    assert!(
        !found.entries.is_empty()
            || !found.team_grants.is_empty()
            || !found.remarks.listed.is_empty()
    );
    for Entry { key, .. } in &found.entries {
        let line = Line::parse(&key.public_key).unwrap();
        line.key().unwrap();
        let options = line.options.or(key.options.as_deref()).filter(|text| !text.is_empty());
        let expiry = options.and_then(|text| Options::with_expiry(text).unwrap().1);
        assert!(key.expires_at.into_iter().chain(expiry.map(|e| e.at)).all(|at| at > settings.now));
        assert!(key.nodes.as_ref().unwrap().as_str().ends_with("name!=excluded"));
    }
}

/// Re-encodes UTF-8 text as UTF-16 with CRLF, as PowerShell saves it. `None` for other input.
fn saved_by_powershell(bytes: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace('\n', "\r\n");
    Some(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect())
}

fn grants(found: &Found) -> Vec<String> {
    found.entries.iter().map(|Entry { line, key, .. }| format!("{line}: {key:?}")).collect()
}
