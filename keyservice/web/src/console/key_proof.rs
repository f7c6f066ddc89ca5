//! Proof of key ownership: the page shows a signing command, and the user pastes its output.

use askama::Template;
use keylist::{Line, Note, PublicKey};
use keyvouch_api::sign_ins::{Proof, message};
use keyvouch_core::error::{Error, Result};
use ssh_key::SshSig;

use super::field::{Control, Field, is_about};
use super::input::Input;
use super::show;
use crate::app::App;

pub fn pasted_key(input: &Input) -> Result<(PublicKey, Option<Note>)> {
    keyvouch_core::people::keys::plain_key(&input.required::<String>("public_key")?)
}

#[derive(Template)]
#[template(path = "key_challenge.html")]
pub struct KeyChallenge {
    audience: String,
    challenge: String,
    command: String,
}

impl askama::filters::HtmlSafe for KeyChallenge {}

impl KeyChallenge {
    /// Reuses the challenge in a resubmitted form, so that the signing command stays the same.
    pub fn new(app: &App, audience: &str, input: &Input, namespace: &str) -> Self {
        let challenge = match input.echo("challenge") {
            "" => app.challenge().challenge,
            kept => kept.into(),
        };
        let key = Line::parse(input.text("public_key")).and_then(|line| line.key());
        let file = match key.as_ref().map_or("", PublicKey::algorithm) {
            "ssh-rsa" => "id_rsa",
            sk if sk.starts_with("sk-ecdsa") => "id_ecdsa_sk",
            sk if sk.starts_with("sk-") => "id_ed25519_sk",
            ecdsa if ecdsa.starts_with("ecdsa") => "id_ecdsa",
            _ => "id_ed25519",
        };
        let text = show::command(&[message(audience, &challenge)]);
        // With its input a pipe, ssh-keygen would otherwise ask for a passphrase through a program that may be missing.
        let command = format!(
            "printf %s {text} | SSH_ASKPASS_REQUIRE=never ssh-keygen -Y sign -n {namespace} -f ~/.ssh/{file}"
        );
        Self { audience: audience.into(), challenge, command }
    }

    pub fn fields(&self) -> Vec<Field> {
        let signature = Field::new(Control::Area, "signature", "What it prints")
            .required()
            .hint("From -----BEGIN SSH SIGNATURE----- to the END line.");
        vec![Field::hidden("challenge", &self.challenge), signature]
    }
}

/// If the service refused the challenge, removes it from `input` so that the page gets a new one.
pub fn drop_refused_challenge(input: &mut Input, refusal: &mut Error) {
    if is_about(refusal, "challenge") {
        input.remove("challenge");
        input.remove("signature");
        *refusal = Error::new(refusal.code, "the command had expired or been used")
            .field("signature")
            .hint("run the new one");
    }
}

/// Parses the pasted signature, and checks that its signer is `key`, if given. The signature itself
/// is verified later, in `keyvouch_core`.
pub fn proof(audience: &str, input: &Input, key: Option<&PublicKey>) -> Result<Proof> {
    let pasted = input.required::<String>("signature")?;
    keylist::refuse_private_key(&pasted).map_err(|_| {
        Error::invalid("signature", "this is a private key, which must stay secret")
            .hint("paste what the command prints")
    })?;
    let signature = armoured(&pasted).unwrap_or_default();
    let parsed = SshSig::from_pem(&signature).map_err(|_| {
        Error::invalid("signature", "is not a whole signature")
            .hint("paste all that the command prints")
    })?;
    let signer = ssh_key::PublicKey::from(parsed.public_key().clone()).to_bytes().ok();
    if let Some(key) = key.filter(|key| signer.as_deref() != Some(key.blob())) {
        let wanted = show::short(&key.fingerprint());
        return Err(Error::invalid("signature", "another key made it")
            .hint(format!("after -f, name the private half of {wanted}")));
    }
    Ok(Proof { challenge: input.text("challenge").into(), audience: audience.into(), signature })
}

/// The signature as ssh-keygen wrote it, without what a terminal or a chat has put around it or into it.
fn armoured(pasted: &str) -> Option<String> {
    const BEGIN: &str = "-----BEGIN SSH SIGNATURE-----";
    const END: &str = "-----END SSH SIGNATURE-----";
    let inside = pasted.split_once(BEGIN)?.1.split_once(END)?.0;
    let base64 = Vec::from_iter(inside.chars().filter(|c| !c.is_whitespace()));
    let lines = Vec::from_iter(base64.chunks(70).map(String::from_iter)).join("\n");
    Some(format!("{BEGIN}\n{lines}\n{END}\n"))
}
