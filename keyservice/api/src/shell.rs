/// Quotes `word`, if it needs quoting, so that a shell reads it as one literal argument.
pub fn shell_word(word: &str) -> String {
    // Quoting fails only on a NUL byte, which is allowed here.
    let quote = |text| shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default();
    // shlex also quotes `=`, which an argument does not need. `--person=ann` reads better bare.
    let without_equals = word.replace('=', "-");
    if quote(&without_equals) == without_equals { word.into() } else { quote(word).into() }
}
