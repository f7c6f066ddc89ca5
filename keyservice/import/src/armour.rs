//! Keys between `BEGIN` and `END` lines: RFC 4716, as PuTTY saves them, and PEM.

use std::iter::Peekable;

use base64ct::{Base64, Encoding};
use spki::der::Decode;
use spki::der::asn1::UintRef;
use spki::{ObjectIdentifier, SubjectPublicKeyInfoRef};
use ssh_encoding::{Decoder, Encode};

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const ELLIPTIC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const CURVES: [(ObjectIdentifier, &str); 3] = [
    (ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7"), "nistp256"),
    (ObjectIdentifier::new_unwrap("1.3.132.0.34"), "nistp384"),
    (ObjectIdentifier::new_unwrap("1.3.132.0.35"), "nistp521"),
];

const DAMAGED: &str = "the key is truncated or damaged; copy everything from BEGIN to END again";

/// If `line` is a marker such as `-----BEGIN PUBLIC KEY-----`, returns the label after `word`.
pub fn marker(line: &str, word: &str) -> Option<String> {
    let words = line.trim().strip_prefix("----")?.trim_matches('-').split_whitespace();
    Vec::from_iter(words).join(" ").strip_prefix(word).map(str::to_owned)
}

/// Consumes the rest of a block from `lines`, and returns its key as an authorized_keys line.
pub fn read<'a>(
    label: &str,
    lines: &mut Peekable<impl Iterator<Item = (usize, &'a str)>>,
) -> Result<String, String> {
    let mut base64 = String::new();
    let mut comment = String::new();
    loop {
        let line =
            lines.next_if(|(_, line)| marker(line, "BEGIN ").is_none()).ok_or(DAMAGED)?.1.trim();
        if marker(line, "END ").is_some() {
            break;
        }
        let Some((header, value)) = line.split_once(':') else {
            base64.extend(line.split_whitespace());
            continue;
        };
        let mut value = value.to_owned();
        while value.ends_with('\\') {
            value.pop();
            value.push_str(lines.next().ok_or(DAMAGED)?.1.trim_end());
        }
        if header.eq_ignore_ascii_case("comment") {
            comment = value.trim().trim_matches('"').to_owned();
        }
    }
    let bytes = Base64::decode_vec(&base64).map_err(|_| DAMAGED)?;
    let blob = match label {
        "SSH2 PUBLIC KEY" => bytes,
        "RSA PUBLIC KEY" => pkcs1(&bytes).ok_or(DAMAGED)?,
        "PUBLIC KEY" => spki(&bytes)?,
        _ => return Err(format!("this is a PEM {label:.32}, not a public key; give a .pub file")),
    };
    Ok(format!("{} {comment}", line(&blob).ok_or(DAMAGED)?))
}

/// Formats a key in SSH wire format, whose first field is its type, as `TYPE BASE64`.
pub fn line(blob: &[u8]) -> Option<String> {
    let mut buffer = [0; 255];
    let name = Decoder::from_bytes(blob).ok()?.read_string(&mut buffer).ok()?;
    let is_name = name.bytes().all(|byte| byte.is_ascii_graphic());
    is_name.then(|| format!("{name} {}", Base64::encode_string(blob)))
}

fn pkcs1(der: &[u8]) -> Option<Vec<u8>> {
    let [modulus, exponent] = Vec::<UintRef<'_>>::from_der(der).ok()?.try_into().ok()?;
    // A leading zero keeps the mpint positive. The key parser drops the zero if it is not needed.
    let integer = |number: UintRef<'_>| [&[0], number.as_bytes()].concat();
    encode_fields(&[b"ssh-rsa", &integer(exponent), &integer(modulus)])
}

fn spki(der: &[u8]) -> Result<Vec<u8>, &'static str> {
    let unsupported = "SSH has no such key; use Ed25519, RSA, or ECDSA on P-256, P-384 or P-521";
    let info = SubjectPublicKeyInfoRef::from_der(der).map_err(|_| DAMAGED)?;
    let key = info.subject_public_key.as_bytes().ok_or(DAMAGED)?;
    let blob = match info.algorithm.oid {
        oid if oid == RSA => pkcs1(key),
        oid if oid == ED25519 => encode_fields(&[b"ssh-ed25519", key]),
        oid if oid == ELLIPTIC => {
            let named = info.algorithm.parameters_oid().map_err(|_| unsupported)?;
            let (_, curve) = CURVES.iter().find(|(oid, _)| *oid == named).ok_or(unsupported)?;
            encode_fields(&[format!("ecdsa-sha2-{curve}").as_bytes(), curve.as_bytes(), key])
        }
        _ => return Err(unsupported),
    };
    blob.ok_or(DAMAGED)
}

fn encode_fields(fields: &[&[u8]]) -> Option<Vec<u8>> {
    let mut blob = Vec::new();
    fields.iter().try_for_each(|field| field.encode(&mut blob)).ok()?;
    Some(blob)
}
