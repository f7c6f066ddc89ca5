//! A team's whole job in Chromium, on a slow line, by someone who double-clicks, reloads and goes back.

use keyvouch_tests::{Key, Run, Service};
use serde_json::json;

use super::browser::{Browser, DESKTOP, PHONE};
use super::{invitation, run_proof, text};
use crate::support::issuer::Issuer;
use crate::support::team::{Typist, column, node_in};

/// A job has five parts: the page and the link on it; what is typed; what the review says, or
/// `-` if there is none; the one audit record that it leaves; and what the answer says.
const JOBS: &str = "
groups > New group | name=sre | - | group.create | sre; 0 members
sso > Set one up | issuer=http://127.0.0.1:1; client_id=a; client_secret=b | - | sso.set | Settings saved
groups/sre > Who decides | from_provider=idp-sre | 0 members | group.set | idp-sre
groups/sre > Who decides | from_provider= | 0 members | group.set | Decided by admins
sso/remove | | | sso.remove |
clusters/prod/grants > Grant access | group=sre; account=core | sre | grant.add | Access granted
groups/sre > Add members | people=ann | Access that begins; core | group.members | 1 member; core
clusters/prod/nodes/web-1 > Labels | labels=role=db | role=db | node.label | role=db
groups/sre > Take out | | Access that ends; core | group.members | 0 members
groups/sre > Give a role | role=operator; cluster=prod | operator in prod | role.add | Role given
groups/sre > Remove | | grants and roles go | group.remove | Group removed
roles > Give a role | person=ann; role=operator | Access that begins; ann | role.add | Role given
people/ann > Suspend | reason=on leave | Access that ends | person.suspend | on leave
people/ann > Resume | | Access that begins | person.resume | ann
roles > Take away | | Access that ends; ann | role.remove | Role removed
invitations > Invite a person | person=bob; ttl=1w | bob | invitation.create | kvi
invitations > Withdraw | | bob | invitation.remove | Invitation withdrawn
people > Import people | file=name,key\\nivy,$KEY1 | 1 new key | person.create | People imported
people/ivy > Remove person | | ivy | person.remove | ivy
clusters/prod/keys > Import a file | file=$KEY2; account=app | Access that begins; app | key.import | 1 new grant
clusters/prod/settings > Change settings | max_offline=2w | 14d | cluster.change | 14d
clusters/prod/settings > Change ssh settings | account=core | core | cluster.ssh | core
clusters/prod > Add nodes | uses=1 | - | join-token.create | kvj
revoke | public_key=$KEY2 | Access that ends; app | revocation.create | Confirmed by
> Lift | reason=found again | Banned in | revocation.lift | found again
bots > New bot | name=deploy | - | bot.create | deploy
bots/deploy > New token | name=release; ttl=2w | release | token.create | kva_
tokens/$RELEASE/rotate | | release | token.rotate | kva_
tokens/$RELEASE/remove | | release | token.remove | Token ended
tokens > New token | name=ci; role=viewer | viewer | token.create | kva_
bots > New issuer | name=ci; url=https://ci.example.com; jwks=$JWKS | - | issuer.add | ci.example.com
bots/deploy > Trust jobs | claim=sub=job | sub=job | bot.trust | sub=job
bots/deploy > Remove trust | | sub=job | bot.distrust | None.
clusters/prod/join-tokens > Add a join rule | claim=sub=node | sub=node | join-rule.add | --jwt-file
clusters/prod/join-tokens > Remove rule | | sub=node | join-rule.remove | Join rule removed
bots > Remove | | ci.example.com | issuer.remove | Issuer removed
bots/deploy > Remove | | Its roles | bot.remove | Bot removed
webhooks > New webhook | url=http://127.0.0.1:1/; event=sso | sso | webhook.add | whsec_
webhooks > Remove | | no more events | webhook.remove | Webhook removed
requests > Ask to log in | cluster=prod; account=root; reason=stuck | when it is approved | request.create | Request made
";

struct Desk {
    browser: Browser,
    service: Service,
    jwks: String,
}

impl Desk {
    fn actions(&self) -> Vec<String> {
        column(&self.service.get("/v1/audit?limit=1000").expect(200)["items"], "action")
    }

    fn filled(&self, text: &str) -> String {
        let tokens = self.service.get("/v1/tokens").expect(200);
        let release = tokens["items"][1]["id"].as_str().unwrap_or_default();
        let text = text.replace("$KEY1", &Key::numbered(1)).replace("$KEY2", &Key::numbered(2));
        text.replace("$JWKS", &self.jwks).replace("$RELEASE", release).replace("\\n", "\n")
    }

    /// Double-clicks, and asserts that the change is made once, and that its answer stays the same.
    #[track_caller]
    fn confirm(&self, action: &str, answer: &[&str]) {
        let (browser, before) = (&self.browser, self.actions().len());
        browser.double_click();
        browser.shows(answer);
        let secrets = "[...document.querySelectorAll('main pre')].map((box) => box.innerText)";
        let (shown, records) = (browser.eval(secrets), self.actions());
        let made = records[before..].iter().filter(|made| *made == action).count();
        assert_eq!(made, 1, "{action} in {:?}", &records[before..]);
        browser.reload();
        browser.shows(answer);
        assert_eq!(browser.eval(secrets), shown);
        let address = text(&browser.eval("location.href"));
        browser.go_back();
        assert_eq!(self.actions(), records);
        browser.open(&address);
    }

    /// The command that the page shows gets past the parser, as far as finding no service.
    fn check_the_command(&self) {
        let shown =
            self.browser.eval("[...document.querySelectorAll('main pre')].pop().textContent");
        let mut shell = self.service.by_way_of("sh");
        shell.env("KEYVOUCH_URL", "https://127.0.0.1:1").arg("-c");
        let ran = shell.arg(text(&shown).replacen("keyvouch", "$KEYVOUCH", 1)).run();
        assert_eq!(ran.status.code(), Some(1), "{ran:#?}");
    }

    fn work(&self, job: &str) {
        let (browser, job) = (&self.browser, self.filled(job));
        let parts = Vec::from_iter(job.split('|').map(str::trim));
        let [way, typed, review, action, answer] = parts[..] else { panic!("{job}") };
        let each = |part| Vec::from_iter(str::split(part, "; ").filter(|it| !it.is_empty()));
        eprintln!("{way}");
        let (page, link) = way.split_once('>').unwrap_or((way, ""));
        if !page.is_empty() {
            browser.open(&format!("{}/console/{}", self.service.url, page.trim()));
        }
        if !link.is_empty() {
            browser.press(link.trim());
        }
        let before = self.actions();
        for (field, value) in each(typed).iter().filter_map(|field| field.split_once('=')) {
            browser.set(field, value);
        }
        if review != "-" {
            if !browser.text().contains("Nothing has changed yet") {
                browser.press("Review");
            }
            browser.reload();
            browser.shows(&[&["Nothing has changed yet"][..], &each(review)].concat());
            assert_eq!(self.actions(), before);
        }
        assert_eq!(browser.eval("document.documentElement.scrollWidth > innerWidth"), false);
        self.check_the_command();
        self.confirm(action, &each(answer));
    }
}

fn do_every_job(screen: (u32, u32)) {
    let Some(browser) = Browser::start_or_skip() else { return };
    let service = Service::with_prod(json!({}));
    let _node = node_in(&service, "prod", "web-1", json!({ "role": "web" }));
    service.does("cluster set prod --require-approval");
    let jwks = Issuer::new().jwks().to_string();
    let desk = Desk { browser, service, jwks };
    let (browser, service) = (&desk.browser, &desk.service);
    browser.emulate(screen, "light");
    browser.set_latency(150);

    // Ann registers her key, and later signs in with it.
    let key = Key::ed25519();
    let prove = || {
        let shown = text(&browser.eval("document.querySelector('pre').textContent"));
        browser.set("signature", &run_proof(&shown, &key));
    };
    browser.open(&format!("{}/console", service.url));
    browser.set("secret", &invitation(service, "ann"));
    browser.press("Continue");
    browser.set("public_key", &key.line());
    browser.press("Continue");
    prove();
    desk.confirm("sign-in.create", &["My keys"]);
    browser.press("Sign out");
    browser.press("Sign in with your SSH key");
    prove();
    desk.confirm("sign-in.create", &["My keys"]);

    browser.sign_in(service, &service.token);
    for job in JOBS.trim().lines() {
        desk.work(job);
        if job.contains("Add members") {
            browser.open(&format!("{}/console/clusters/prod/map", service.url));
            let map = browser.eval("document.querySelector('.map tbody').innerText");
            assert!(text(&map).contains("group sre") && text(&map).contains("core"), "{map}");
        }
    }

    browser.open(&format!("{}/console/new-group", service.url));
    browser.set("name", "late");
    service.does("console --sign-out");
    browser.press("Create group");
    browser.shows(&["Nothing was done"]);
    service.get("/v1/groups/late").expect(404);
}

#[test]
fn every_job_is_done_once_on_a_desktop() {
    do_every_job(DESKTOP);
}

#[test]
fn every_job_is_done_once_on_a_phone() {
    do_every_job(PHONE);
}
