//! Jobs of GitHub Actions and GitLab CI, with a real sshd and RSA tokens from another's library.

use std::process::Command;

use hmac::{Hmac, KeyInit, Mac};
use keyvouch_tests::{Run, Service, bare_command, eventually, root_or_skip, scratch, user};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::ssh::connections::enforcing;
use crate::ssh::fleet::{Caller, Running, claim, prod};
use crate::support::issuer::{base64, sign_in};
use crate::support::team::{Typist, text};
use crate::support::tools::{folder_or_skip, in_tests};

struct GitHub {
    issuer: String,
    endpoint: String,
    _server: Running,
}

impl GitHub {
    fn start_or_skip() -> Option<Self> {
        let folder = folder_or_skip("issuer")?;
        let server =
            Running::until("ready ", Command::new("node").arg(in_tests("github.mjs")).arg(folder));
        let log = server.daemon.log();
        let mut words = log.split_once("ready ")?.1.split_whitespace().map(String::from);
        Some(Self { issuer: words.next()?, endpoint: words.next()?, _server: server })
    }

    fn get(&self, path: &str, claims: &Value) -> Value {
        let http = Client::builder().no_proxy().build().unwrap();
        http.get(format!("{}{path}", self.endpoint))
            .bearer_auth(claims)
            .send()
            .unwrap()
            .json()
            .unwrap()
    }

    fn token(&self, audience: &str, claims: &Value) -> String {
        text(&self.get(&format!("/?audience={audience}"), claims)["value"])
    }
}

fn run_of(repository_id: &str) -> Value {
    json!({ "repository": "acme/web", "repository_id": repository_id, "ref": "refs/heads/main", "run_id": "77" })
}

/// A job's environment, which holds no secret of keyvouch's.
struct Job {
    variables: Vec<(&'static str, String)>,
    home: TempDir,
}

impl Job {
    fn new(service: &Service, mut variables: Vec<(&'static str, String)>) -> Self {
        let ca = service.data_dir().join("ca.pem").display().to_string();
        variables.extend([("KEYVOUCH_URL", service.url.clone()), ("KEYVOUCH_CA", ca)]);
        Self { variables, home: scratch() }
    }

    fn on(github: &GitHub, service: &Service, claims: Value) -> Self {
        let url = ("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/?api-version=2.0", github.endpoint));
        Self::new(service, vec![url, ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", claims.to_string())])
    }
}

impl Caller for Job {
    fn program(&self) -> Command {
        let mut command = bare_command(&self.home);
        command.envs(self.variables.clone());
        command
    }
}

fn with_deploy_bot(github: &GitHub) -> Service {
    let service = prod();
    service.does(&format!(
        "issuer add github {}
         bot create deploy
         bot trust deploy --issuer github --claim repository_id=4711 --claim ref=refs/heads/main
         grant add prod --bot deploy --account {} --nodes name=web-1 --on-request",
        github.issuer,
        user()
    ));
    service
}

#[test]
fn a_job_reaches_one_account_and_is_named_until_its_trust_is_removed() {
    let Some(github) = GitHub::start_or_skip().filter(|_| root_or_skip()) else { return };
    let service = with_deploy_bot(&github);
    let (_web, _db) = (enforcing(&service), claim(&service, "db-1", "127.0.0.1:1"));
    assert_eq!(
        service.lists(&format!("access --account {} --via on_request", user()), "dormant"),
        ["null"]
    );

    let job = Job::on(&github, &service, run_of("4711"));
    let mut session = Running::session(&job, "ME@web-1");
    job.says("ssh other@web-1 -- true").fails_with("no on-request grant for other@web-1");
    job.says("ssh ME@db-1 -- true").fails_with("there is no node `db-1`");
    job.says("grant add prod --bot deploy --account other --on-request")
        .fails_with("needs the role operator");
    Job::on(&github, &service, run_of("4712"))
        .says("ssh ME@web-1 -- true")
        .fails_with("matches no trust")
        .fails_with("repository_id=4712");
    Job::new(&service, vec![("GITHUB_ACTIONS", "true".into())])
        .says("whoami")
        .fails_with("id-token: write");

    let job_in = |object: &Value| ["repository", "ref", "run"].map(|name| text(&object[name]));
    let named = ["acme/web", "refs/heads/main", "77"];
    let record = &service.get("/v1/audit?action=short_grant.add").body["items"][0];
    assert_eq!(job_in(&record["detail"]["by_workload"]), named);
    eventually("the login is reported", || !service.lists("logins", "bot").is_empty());
    assert_eq!(job_in(&service.json("logins")["items"][0]["workload"]), named);
    assert!(service.types("logins").ok().contains("acme/web at refs/heads/main, run 77"));

    let trust = text(&service.json("bot show deploy")["trusts"][0]["id"]);
    service.does(&format!("bot distrust deploy {trust}"));
    session.await_end();
    job.says("whoami").fails_with("matches no trust");
}

#[test]
fn only_a_token_for_this_service_by_the_issuers_present_keys_signs_in_and_only_once() {
    let Some(github) = GitHub::start_or_skip() else { return };
    let service = with_deploy_bot(&github);
    let token = || github.token(&service.url, &run_of("4711"));
    let once = token();
    assert_eq!(sign_in(&service, &once).expect(201)["bot"], "deploy");
    sign_in(&service, &once).refused(401, "works only once");
    sign_in(&service, &github.token("https://other.example.com", &run_of("4711")))
        .refused(401, "its audience is");

    // Other algorithms: none, a MAC whose secret is the public key, and the same signature by another name.
    let jwks: Value = Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .get(format!("{}/jwks", github.issuer))
        .send()
        .unwrap()
        .json()
        .unwrap();
    let (good, key) = (token(), &jwks["keys"][0]);
    let [_, claims, signature] = Vec::from_iter(good.split('.'))[..] else { panic!("{good}") };
    let signed = |algorithm: &str| {
        format!("{}.{claims}", base64(json!({ "alg": algorithm, "kid": key["kid"] }).to_string()))
    };
    let mac = Hmac::<sha2::Sha256>::new_from_slice(text(&key["n"]).as_bytes())
        .unwrap()
        .chain_update(signed("HS256"));
    sign_in(&service, &format!("{}.", signed("none"))).refused(401, "not a signed JWT");
    sign_in(&service, &format!("{}.{}", signed("HS256"), base64(mac.finalize().into_bytes())))
        .refused(401, "algorithm");
    sign_in(&service, &format!("{}.{signature}", signed("PS256"))).refused(401, "algorithm");
    sign_in(&service, &good).expect(201);

    github.get("/rotate", &json!({}));
    sign_in(&service, &token()).expect(201);

    // GitLab has one token for the whole job, which may run many commands. They include `apply`.
    service.does("role add operator --bot deploy --cluster prod");
    let claims = json!({ "project_path": "acme/infra", "repository_id": "4711", "ref": "refs/heads/main", "pipeline_id": 5 });
    let job = Job::new(&service, vec![("KEYVOUCH_ID_TOKEN", github.token(&service.url, &claims))]);
    assert_eq!(job.says("whoami -o json").json()["workload"]["run"], "5");
    assert!(
        !std::fs::read_to_string(job.home.path().join(".config/keyvouch/job-tokens.toml"))
            .unwrap()
            .contains("kva_")
    );
    let file = job.home.path().join("access.yaml");
    std::fs::write(
        &file,
        "clusters: {prod: {grants: [{bot: deploy, account: app, on_request: true}]}}",
    )
    .unwrap();
    job.line("apply --yes").arg(&file).run().ok();
    let record = &service.get("/v1/audit?action=config.apply").body["items"][0];
    assert_eq!(record["detail"]["by_workload"]["repository"], "acme/infra");
}
