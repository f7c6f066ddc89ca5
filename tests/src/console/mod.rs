//! The console as a plain HTTP client sees it.

mod sample;

use std::fs;

use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{COOKIE, HeaderMap};

pub use sample::{Sample, Stop, run_sql};

use crate::Service;

/// Someone with a cookie, or with none. They follow only the redirects to a form's own answer.
#[derive(Clone)]
pub struct Visitor {
    http: Client,
    pub url: String,
    /// `NAME=VALUE`.
    pub cookie: String,
    pub csrf: String,
}

#[derive(Debug)]
pub struct Shown {
    pub status: u16,
    pub headers: HeaderMap,
    pub html: String,
}

impl Visitor {
    pub fn stranger(service: &Service) -> Self {
        let ca = fs::read(service.data_dir().join("ca.pem")).unwrap();
        let http = Client::builder()
            .tls_certs_only([reqwest::Certificate::from_pem(&ca).unwrap()])
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(std::time::Duration::from_secs(2))
            .timeout(None)
            .no_proxy();
        let (cookie, csrf) = Default::default();
        Self { http: http.build().unwrap(), url: service.url.clone(), cookie, csrf }
    }

    /// Having pasted this token.
    #[track_caller]
    pub fn with_token(service: &Service, token: &str) -> Self {
        let stranger = Self::stranger(service);
        stranger.signed_in_by(&stranger.post("/console/sign-in", &[("secret", token)]))
    }

    /// With the cookie that this answer sets.
    #[track_caller]
    pub fn signed_in_by(&self, answer: &Shown) -> Self {
        assert_eq!(answer.header("location"), "/console", "{answer:?}");
        let visitor = self.with_cookie(answer.header("set-cookie").split(';').next().unwrap());
        Self { csrf: visitor.get("/console/nowhere").value_of("csrf"), ..visitor }
    }

    pub fn with_cookie(&self, cookie: &str) -> Self {
        Self { cookie: cookie.into(), ..self.clone() }
    }

    pub fn is_signed_in(&self) -> bool {
        !self.get("/console/me").header("location").starts_with("/console/sign-in")
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        request.header(COOKIE, &self.cookie)
    }

    /// A form as the console's own page would send it. A field `csrf` takes the place of the right one.
    pub fn form(&self, path: &str, fields: &[(&str, impl AsRef<str>)]) -> RequestBuilder {
        let pairs =
            fields.iter().map(|(name, value)| format!("&{name}={}", encoded(value.as_ref())));
        self.request("POST", path).body(format!("csrf={}{}", self.csrf, String::from_iter(pairs)))
    }

    pub fn get(&self, path: &str) -> Shown {
        self.follow(Shown::to(self.request("GET", path)))
    }

    pub fn post(&self, path: &str, fields: &[(&str, impl AsRef<str>)]) -> Shown {
        self.follow(Shown::to(self.form(path, fields)))
    }

    fn follow(&self, shown: Shown) -> Shown {
        let to = shown.header("location");
        if to.contains("?draft=") || to.starts_with("/console/done/") {
            self.get(to)
        } else {
            shown
        }
    }
}

/// As one segment of a path, or one value of a form.
pub fn encoded(text: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

impl Shown {
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, html: response.text().unwrap() }
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Each stretch of the page between these two, as text.
    pub fn between(&self, start: &str, end: &str) -> Vec<String> {
        let rests = self.html.split(start).skip(1);
        rests.map(|rest| text(rest.split(end).next().unwrap())).collect()
    }

    /// Of a hidden field.
    #[track_caller]
    pub fn value_of(&self, name: &str) -> String {
        let found = self.between(&format!("name=\"{name}\" value=\""), "\"").pop();
        found.unwrap_or_else(|| panic!("no field {name}: {self:?}"))
    }

    /// The rows of its tables.
    pub fn rows(&self) -> Vec<String> {
        self.between("<tr>\n", "</tr>")
    }

    pub fn next_page(&self) -> Option<String> {
        self.between("rel=\"next\" href=\"", "\"").pop()
    }

    pub fn text(&self) -> String {
        self.between("<main id=\"main\">", "</main>").concat()
    }

    /// Asserts the status, and that the page's text holds each of these.
    #[track_caller]
    pub fn says(self, status: u16, phrases: &[&str]) -> Self {
        let text = self.text();
        let says_all = phrases.iter().all(|phrase| text.contains(phrase));
        assert!(
            self.status == status && says_all,
            "expected {status} {phrases:?}: {} {text}",
            self.status
        );
        self
    }
}

/// Without tags, and with single blanks.
fn text(html: &str) -> String {
    let pieces = html.split('<').map(|piece| piece.split_once('>').map_or(piece, |piece| piece.1));
    let text = Vec::from_iter(String::from_iter(pieces).split_whitespace()).join(" ");
    let escapes = [("&#60;", "<"), ("&#62;", ">"), ("&#34;", "\""), ("&#39;", "'"), ("&#38;", "&")];
    escapes.iter().fold(text, |text, (escape, plain)| text.replace(escape, plain))
}
