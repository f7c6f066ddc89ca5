//! A form's fields. Each bears the name that the API gives it, so a refusal finds its field, and
//! the form can be written as a command line.

use std::fmt::Display;

use askama::Template;
use keyvouch_core::error::Error;

use super::input::Input;
use super::show;

#[derive(Clone, PartialEq, Eq)]
pub enum Control {
    Line,
    /// Words apart by commas or blanks, each a flag of its own on the command line.
    Words,
    Secret,
    Area,
    Check,
    /// Each value with its label.
    Choice(Vec<(String, String)>),
    Hidden,
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    label: &'static str,
    control: Control,
    hint: &'static str,
    is_required: bool,
    has_flag: bool,
    /// It is folded away until it has a value or a fault.
    is_rare: bool,
    value: String,
    fault: Option<String>,
}

impl Field {
    pub fn new(control: Control, name: &'static str, label: &'static str) -> Self {
        let (has_flag, is_required, is_rare) = (control != Control::Area, false, false);
        let (hint, value, fault) = ("", String::new(), None);
        Self { name, label, control, hint, is_required, has_flag, is_rare, value, fault }
    }

    pub fn line(name: &'static str, label: &'static str) -> Self {
        Self::new(Control::Line, name, label)
    }

    pub fn check(name: &'static str, label: &'static str) -> Self {
        Self::new(Control::Check, name, label)
    }

    pub fn hidden(name: &'static str, value: &str) -> Self {
        Self { value: value.into(), ..Self::new(Control::Hidden, name, "").unflagged() }
    }

    pub fn public_key() -> Self {
        Self::new(Control::Area, "public_key", "Public key")
            .required()
            .hint("The one line of a .pub file, such as ~/.ssh/id_ed25519.pub.")
    }

    /// A choice of clusters, after `all` if that may be chosen.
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

    pub fn rare(self) -> Self {
        Self { is_rare: true, ..self }
    }

    /// The command line has it in another way, or not at all.
    pub fn unflagged(self) -> Self {
        Self { has_flag: false, ..self }
    }

    fn is_hidden(&self) -> bool {
        self.control == Control::Hidden
    }

    fn flags(&self) -> Vec<String> {
        let flag = format!("--{}", self.name.replace('_', "-"));
        let with = |value: &str| match value.starts_with('-') {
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
            (_, text) => with(text),
        }
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter(|word| !word.is_empty())
}

/// Fields with what was typed in them, and with the refusal if there was one.
#[derive(Template)]
#[template(path = "fields.html")]
pub struct Fields {
    fields: Vec<Field>,
    /// A refusal that is about none of them.
    fault: Option<String>,
}

impl askama::filters::HtmlSafe for Fields {}

impl Fields {
    pub fn fill(mut fields: Vec<Field>, input: &Input, refusal: Option<&Error>) -> Self {
        let mut fault = refusal.map(Error::to_string);
        for field in fields.iter_mut().filter(|field| !field.is_hidden()) {
            if field.control != Control::Secret {
                let lines = input.echo(field.name).lines();
                let lines =
                    lines.map(|line| keylist::printable(&line.replace('\t', " ")).into_owned());
                field.value = Vec::from_iter(lines).join("\n");
            }
            if let Some(error) = refusal.filter(|error| is_about(error, field.name)) {
                (field.fault, fault) = (Some(show::sentence(&error.explanation())), None);
            }
        }
        Self { fields, fault: fault.as_deref().map(show::sentence) }
    }

    /// The same values, for the next step to send on.
    pub fn carried(&self) -> Self {
        let given = self.fields.iter().filter(|field| !field.value.is_empty());
        Self { fields: given.map(|f| Field::hidden(f.name, &f.value)).collect(), fault: None }
    }

    pub fn flags(&self) -> impl Iterator<Item = String> {
        self.fields.iter().flat_map(Field::flags)
    }

    fn among(&self, is_rare: bool) -> Vec<&Field> {
        self.fields.iter().filter(|field| field.is_rare == is_rare).collect()
    }

    fn is_unfolded(&self) -> bool {
        self.among(true).iter().any(|field| !field.value.is_empty() || field.fault.is_some())
    }
}

/// Whether the refusal is about this field. A form shows the fields of a proof beside its own.
pub fn is_about(refusal: &Error, field: &str) -> bool {
    refusal.is_about(field) || refusal.is_about(&format!("proof.{field}"))
}

/// Makes any refusal one of this field, unless it names a field or is the service's own failure.
pub fn blame(field: &str, error: Error) -> Error {
    if error.field.is_some() || error.is_failure() { error } else { error.field(field) }
}
