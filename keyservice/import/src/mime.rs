//! Splits multipart user data into its parts.

use crate::unreadable::Unreadable;

/// Each part costs time for every line before it.
const MOST_PARTS: usize = 100;

pub struct Part {
    /// Where its body starts. If that is encoded, its later lines are not the file's.
    pub line: usize,
    pub kind: String,
    pub body: String,
}

pub fn is_multipart(text: &str) -> bool {
    let mut headers = text.trim_start().lines().take_while(|line| !line.trim().is_empty()).take(20);
    headers.any(|line| {
        line.get(..24).is_some_and(|start| start.eq_ignore_ascii_case("content-type: multipart/"))
    })
}

pub fn parts(text: &str) -> Result<Vec<Part>, Unreadable> {
    let damaged = |error| Unreadable::at(0, format!("the MIME is damaged ({error:.100}); fix it"));
    if text.lines().filter(|line| line.starts_with("--") && line.trim_end() != "---").count()
        > MOST_PARTS
    {
        return Err(Unreadable::at(
            0,
            format!("the file has over {MOST_PARTS} parts; give the cloud-config alone"),
        ));
    }
    let mail = mailparse::parse_mail(text.trim_start().as_bytes())
        .map_err(|error| damaged(error.to_string()))?;
    let read = |part: &mailparse::ParsedMail<'_>| {
        let body = mailparse::parse_headers(part.raw_bytes).map_or(0, |(_, length)| length);
        let start = part.raw_bytes.as_ptr().addr() - text.as_ptr().addr() + body;
        let line = text.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
        let bytes = part.get_body_raw().map_err(|error| damaged(error.to_string()))?;
        let body = crate::text::decode(&bytes).map_err(|error| Unreadable { line, ..error })?;
        Ok(Part { line, kind: part.ctype.mimetype.clone(), body })
    };
    mail.parts().filter(|part| part.subparts.is_empty()).map(read).collect()
}
