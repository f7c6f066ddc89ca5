//! Finding the name that someone meant to type.

/// Asks whether the name nearest to `typed` was meant, if one is near: it differs in case or by a
/// slip or two, or it begins with `typed`.
pub fn did_you_mean(
    typed: &str,
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<String> {
    let wanted = typed.to_lowercase();
    let length = wanted.chars().count();
    let slips = if length < 6 { usize::from(length > 2) } else { 2 };
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let is_alike = name.chars().count().abs_diff(length) <= slips;
        let edits = is_alike.then(|| strsim::osa_distance(&wanted, &name));
        let is_start = length > 2 && name.starts_with(&wanted);
        edits.filter(|edits| *edits <= slips).or(is_start.then_some(slips + 1))
    };
    let others = names.into_iter().filter(|name| name.as_ref() != typed);
    let near = others.filter_map(|name| Some((distance(name.as_ref())?, name.as_ref().to_owned())));
    near.min().map(|(_, name)| format!("did you mean `{name}`?"))
}
