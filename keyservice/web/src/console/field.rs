//! Form fields. Each has the same name as in the API, so that an error can be shown at its field
//! and the form can be shown as a CLI command.

use std::fmt::Display;

use askama::Template;
use keylist::Digest;
use keyvouch_core::error::Error;

use super::input::{Input, words};
use super::show;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Control {
    #[default]
    Line,
    /// Words separated by commas or spaces. The CLI command repeats the flag for each word.
    Words,
    Secret,
    Area,
    /// The text of a file, whose tabs and indentation matter.
    File,
    /// One value on each line. The CLI command repeats the flag for each line.
    Lines,
    Check,
    /// The options of a `<select>`, as (value, label).
    Choice(Vec<(String, String)>),
    Hidden,
}

#[derive(Clone, Default)]
pub struct Field {
    pub name: &'static str,
    label: &'static str,
    control: Control,
    hint: &'static str,
    is_required: bool,
    has_flag: bool,
    /// Whether the field is in the collapsed section, which opens if a field has a value or error.
    is_advanced: bool,
    value: String,
    error: Option<String>,
}

impl Field {
    pub fn new(control: Control, name: &'static str, label: &'static str) -> Self {
        Self {
            name,
            label,
            has_flag: !matches!(control, Control::Area | Control::File),
            control,
            ..Self::default()
        }
    }

    pub fn line(name: &'static str, label: &'static str) -> Self {
        Self::new(Control::Line, name, label)
    }

    pub fn check(name: &'static str, label: &'static str) -> Self {
        Self::new(Control::Check, name, label)
    }

    pub fn hidden(name: &'static str, value: &str) -> Self {
        Self { value: value.into(), ..Self::new(Control::Hidden, name, "").without_flag() }
    }

    pub fn public_key() -> Self {
        Self::new(Control::Area, "public_key", "Public key")
            .required()
            .hint("The one line of a .pub file, such as ~/.ssh/id_ed25519.pub.")
    }

    /// A drop-down of values that are their own labels.
    pub fn choice(
        name: &'static str,
        label: &'static str,
        values: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        let choices = values.into_iter().map(|value| (value.to_string(), value.to_string()));
        Self::new(Control::Choice(choices.collect()), name, label)
    }

    pub fn reason() -> Self {
        Self::line("reason", "Reason").hint("For the audit trail. Nodes never see it.")
    }

    /// A drop-down of clusters. If `all` is given, it labels a first option for all clusters.
    pub fn cluster(names: &[impl Display], all: Option<&str>) -> Self {
        let names = names.iter().map(|name| (name.to_string(), name.to_string()));
        let choices = all.map(|label| (String::new(), label.into())).into_iter().chain(names);
        Self::new(Control::Choice(choices.collect()), "cluster", "Cluster")
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// The value that the field has until the form is sent.
    pub fn first(self, value: Option<impl Display>) -> Self {
        Self { value: value.map(|value| value.to_string()).unwrap_or_default(), ..self }
    }

    pub fn advanced(self) -> Self {
        Self { is_advanced: true, ..self }
    }

    /// Gives the field no flag in the equivalent CLI command, as for a positional argument.
    pub fn without_flag(self) -> Self {
        Self { has_flag: false, ..self }
    }

    pub fn digest_of_values(fields: &[Self]) -> Digest {
        let filled = fields.iter().filter(|field| !field.is_hidden() && !field.value.is_empty());
        filled.fold(Digest::of(""), |digest, field| digest.then(field.name).then(&field.value))
    }

    pub fn is_secret(&self) -> bool {
        self.control == Control::Secret
    }

    fn is_hidden(&self) -> bool {
        self.control == Control::Hidden
    }

    fn flags(&self) -> Vec<String> {
        let flag = format!("--{}", self.name.replace('_', "-"));
        let with = |value: &str| match value.starts_with('-') || value.parse::<bool>().is_ok() {
            true => vec![format!("{flag}={value}")],
            false => vec![flag.clone(), value.into()],
        };
        match (&self.control, self.value.as_str()) {
            _ if !self.has_flag => Vec::new(),
            (Control::Check, "") if !self.is_required => Vec::new(),
            (Control::Check, _) => vec![flag],
            (Control::Choice(choices), "") => match choices.first() {
                Some((first, _)) if !first.is_empty() => with(first),
                _ => Vec::new(),
            },
            (_, "") if self.is_required => with(&self.name.to_uppercase()),
            (_, "") => Vec::new(),
            (Control::Words, text) => words(text).flat_map(with).collect(),
            (Control::Lines, text) => text.lines().flat_map(with).collect(),
            (_, text) => with(text),
        }
    }
}

/// A form's fields, with the submitted values and any error.
#[derive(Template)]
#[template(path = "fields.html")]
pub struct Fields {
    fields: Vec<Field>,
    /// An error that belongs to no single field.
    error: Option<String>,
}

impl askama::filters::HtmlSafe for Fields {}

impl Fields {
    pub fn fill(mut fields: Vec<Field>, input: &Input, refusal: Option<&Error>) -> Self {
        let mut error = refusal.map(Error::to_string);
        for field in fields.iter_mut().filter(|field| !field.is_hidden()) {
            let keeps_first = !field.value.is_empty() && !input.is_sent;
            if !field.is_secret() && !keeps_first {
                let (text, tab) = match (&field.control, input.echo(field.name)) {
                    (Control::File, text) if !text.is_empty() => {
                        (input.untrimmed(field.name), "\t")
                    }
                    (_, text) => (text, " "),
                };
                let line =
                    |line: &str| Vec::from_iter(line.split('\t').map(keylist::printable)).join(tab);
                field.value = Vec::from_iter(text.lines().map(line)).join("\n");
            }
            if let Some(refusal) = refusal.filter(|refusal| is_about(refusal, field.name)) {
                field.error = Some(show::sentence(&refusal.explanation()));
                error = None;
            }
        }
        Self { fields, error: error.as_deref().map(show::sentence) }
    }

    /// Copies the filled-in fields as hidden fields, so that the next step submits them again.
    pub fn hidden_fields(&self) -> Self {
        let given = self.fields.iter().filter(|field| !field.value.is_empty());
        Self { fields: given.map(|f| Field::hidden(f.name, &f.value)).collect(), error: None }
    }

    pub fn flags(&self) -> impl Iterator<Item = String> {
        self.fields.iter().flat_map(Field::flags)
    }

    fn section(&self, is_advanced: bool) -> Vec<&Field> {
        self.fields.iter().filter(|field| field.is_advanced == is_advanced).collect()
    }

    fn is_expanded(&self) -> bool {
        self.section(true).iter().any(|field| !field.value.is_empty() || field.error.is_some())
    }
}

/// Whether the error names this field. Forms show the API's `proof.x` as the field `x`.
pub fn is_about(refusal: &Error, field: &str) -> bool {
    refusal.is_about(field) || refusal.is_about(&format!("proof.{field}"))
}

/// Attaches the error to `field`, unless it already names a field or is a server failure.
pub fn attach_to_field(field: &str, error: Error) -> Error {
    if error.field.is_some() || error.is_failure() { error } else { error.field(field) }
}
