//! A TLS server between a node and the service, which records their talk and can fail or lie.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keylist::Digest;
use keylist::join::JoinToken;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::blocking::Client;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::Service;

pub struct Relay {
    pub url: String,
    /// The certificate of its own TLS authority, in PEM.
    pub authority: String,
    pin: Digest,
    address: SocketAddr,
    shared: Arc<Shared>,
}

/// A node's request.
#[derive(Clone)]
pub struct Call {
    /// What follows `/v1/node/`.
    pub route: String,
    pub bearer: Option<String>,
    pub body: Value,
    service: (Client, String),
}

#[derive(Clone)]
pub enum Answer {
    Json(u16, Value),
    /// These bytes, HTTP or not, and then the end of the connection.
    Raw(Vec<u8>),
    Hang,
    /// A body that never ends.
    Drip,
}

type Conduct = Arc<dyn Fn(&Call) -> Answer + Send + Sync>;

struct Shared {
    tls: Arc<ServerConfig>,
    service: (Client, String),
    conduct: Mutex<Conduct>,
    record: Mutex<Vec<(Call, Answer)>>,
    closed: AtomicBool,
}

impl Relay {
    /// It passes everything on until told otherwise.
    pub fn start(service: &Service) -> Self {
        Self::certified_for(service, 2000..3000)
    }

    /// With a certificate that is valid in these years only.
    pub fn certified_for(service: &Service, years: std::ops::Range<i32>) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "relay");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        [params.not_before, params.not_after] =
            [years.start, years.end].map(|year| rcgen::date_time_ymd(year, 1, 1));
        let key = KeyPair::generate().unwrap();
        let chain =
            vec![params.signed_by(&key, &authority).unwrap().into(), authority.der().clone()];
        let tls = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));

        let shared = Arc::new(Shared {
            tls: Arc::new(tls.unwrap()),
            service: (service.http().clone(), service.url.clone()),
            conduct: Mutex::new(Arc::new(Call::pass_on)),
            record: Mutex::default(),
            closed: AtomicBool::new(false),
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, own) = (listener.local_addr().unwrap(), shared.clone());
        std::thread::spawn(move || {
            let is_open = |_: &TcpStream| !own.closed.load(Ordering::SeqCst);
            for stream in listener.incoming().flatten().take_while(is_open) {
                let own = own.clone();
                std::thread::spawn(move || own.converse(stream));
            }
        });
        let (url, pin) = (format!("https://{address}"), Digest::of(authority.der()));
        Self { url, authority: authority.pem(), pin, address, shared }
    }

    /// The join token with this relay's authority among its pins.
    pub fn pinned_in(&self, token: &str) -> String {
        let mut token: JoinToken = token.parse().unwrap();
        token.pin.tls.push(self.pin);
        token.to_string()
    }

    /// Answers calls of `route` like this from now on, and passes the others on.
    pub fn on(
        &self,
        route: &'static str,
        answer: impl Fn(&Call) -> Answer + Send + Sync + 'static,
    ) {
        self.on_all(move |call| if call.route == route { answer(call) } else { call.pass_on() });
    }

    pub fn on_all(&self, answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) {
        *self.shared.conduct.lock().unwrap() = Arc::new(answer);
    }

    /// The calls and their answers since this was last asked.
    pub fn take_record(&self) -> Vec<(Call, Answer)> {
        std::mem::take(&mut self.shared.record.lock().unwrap())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

impl Call {
    /// What the real service answers.
    pub fn pass_on(&self) -> Answer {
        let (http, url) = &self.service;
        let url = format!("{url}/v1/node/{}", self.route);
        let request = match &self.bearer {
            Some(bearer) => http.post(url).bearer_auth(bearer).json(&self.body),
            None => http.get(url),
        };
        match request.send() {
            Ok(reply) => Answer::Json(reply.status().as_u16(), reply.json().unwrap_or_default()),
            Err(_) => Answer::Json(502, Value::Null),
        }
    }

    /// What the real service answers, after `edit`.
    pub fn edited(&self, edit: impl FnOnce(&mut Value)) -> Answer {
        let mut answer = self.pass_on();
        if let Answer::Json(200, body) = &mut answer {
            edit(body);
        }
        answer
    }
}

impl Shared {
    fn converse(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let tls = ServerConnection::new(self.tls.clone()).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(tls, stream));
        loop {
            let call = self.read_call(&mut stream)?;
            let conduct = self.conduct.lock().unwrap().clone();
            let answer = conduct(&call);
            self.record.lock().unwrap().push((call, answer.clone()));
            let mut send = |bytes: &[u8]| {
                stream.get_mut().write_all(bytes).and_then(|()| stream.get_mut().flush())
            };
            let header =
                |status, size| format!("HTTP/1.1 {status} \r\ncontent-length: {size}\r\n\r\n");
            match answer {
                Answer::Json(status, body) => {
                    let body = if body.is_null() { String::new() } else { body.to_string() };
                    send((header(status, body.len()) + &body).as_bytes())?;
                }
                Answer::Raw(bytes) => return send(&bytes),
                Answer::Hang => return io::copy(&mut stream, &mut io::sink()).map(drop),
                Answer::Drip => {
                    send(header(200, 1_000_000).as_bytes())?;
                    loop {
                        send(b" ")?;
                        std::thread::sleep(Duration::from_millis(50));
                    }
                }
            }
        }
    }

    fn read_call(&self, stream: &mut impl BufRead) -> io::Result<Call> {
        let lines = stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let lines = lines.collect::<io::Result<Vec<_>>>()?;
        let after = |start| lines.iter().find_map(|line| line.strip_prefix(start));
        let path = lines.first().and_then(|line| line.split(' ').nth(1));
        let route = path.ok_or(io::ErrorKind::UnexpectedEof)?.trim_start_matches("/v1/node/");
        let mut body = vec![0; after("content-length: ").map_or(0, |size| size.parse().unwrap())];
        stream.read_exact(&mut body)?;
        Ok(Call {
            route: route.to_owned(),
            bearer: after("authorization: Bearer ").map(Into::into),
            body: serde_json::from_slice(&body).unwrap_or_default(),
            service: self.service.clone(),
        })
    }
}
