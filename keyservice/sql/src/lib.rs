//! SQL statements for `keyvouch-core`, with each value written where it is used.

use proc_macro::TokenStream;

/// Builds an `Sql` statement from a string literal. `$name`, `$name.field` and `${expression}` are
/// Rust values, which are bound and never become SQL text. `{name}` is inserted as text, as in
/// `format!`, so it must never come from a request.
#[proc_macro]
pub fn sql(literal: TokenStream) -> TokenStream {
    let literal = literal.to_string();
    let mut parts = literal.split('$');
    let mut text = parts.next().unwrap_or_default().to_owned();
    let mut values = String::new();
    for part in parts {
        let is_in_path = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        let path = || part.split_at(part.len() - part.trim_start_matches(is_in_path).len());
        let expression = part.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (value, rest) = expression.unwrap_or_else(path);
        values += &format!("crate::db::column::Bind::bind(&({value})),");
        text += &format!("?{rest}");
    }
    let code = format!("crate::db::sql::Sql::new(format!({text}), vec![{values}])");
    code.parse().expect("each `$` is followed by a Rust value")
}
