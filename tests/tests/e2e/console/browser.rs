//! Headless Chromium, driven through chromedriver's WebDriver protocol.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64ct::{Base64, Encoding};
use keylist::Digest;
use keyvouch_tests::console::Stop;
use keyvouch_tests::{Daemon, Run, Service, eventually, is_root, scratch, skip};
use serde_json::{Value, json};
use tempfile::TempDir;

const AXE: &str = "axe-core@4.14.1";
/// The digest of its `axe.min.js`.
const AXE_DIGEST: &str = "29348999450cdf2849a8e70b7912fc2da85a849da39c0d0d5394f51d4a9ed95c";

pub struct Browser {
    http: reqwest::blocking::Client,
    session: String,
    _driver: Daemon,
    _home: TempDir,
}

fn on_path(program: &str) -> Option<PathBuf> {
    let directories = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH")?));
    directories.iter().map(|directory| directory.join(program)).find(|path| path.is_file())
}

impl Browser {
    /// The browser accepts any certificate, and can reach only loopback.
    pub fn start_or_skip() -> Option<Self> {
        let chromium = on_path("chromium").or_else(|| on_path("chromium-browser"));
        let Some((chromium, driver)) = chromium.zip(on_path("chromedriver")) else {
            skip("chromium and chromedriver");
            return None;
        };
        let (home, mut command) = (scratch(), Command::new(driver));
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Daemon::start(&mut command, &home.path().join("log"));
        let port = || {
            Some(driver.log().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        eventually("chromedriver listens", || port().is_some());

        let flags = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
            --disable-background-networking --disable-component-update --disable-sync \
            --disable-dev-shm-usage --hide-scrollbars";
        let mut flags = Vec::from_iter(flags.split_whitespace());
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*");
        flags.extend(is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "acceptInsecureCerts": true,
            "timeouts": { "script": 120_000 },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "goog:chromeOptions": { "binary": chromium, "args": flags },
        });
        let http = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
        let session = format!("http://127.0.0.1:{}/session", port()?);
        let mut browser = Self { http, session, _driver: driver, _home: home };
        let made = browser.call("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser.emulate(DESKTOP, "light");
        Some(browser)
    }

    fn try_call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response =
            self.http.post(format!("{}{path}", self.session)).json(&body).send().unwrap();
        let (is_ok, value) =
            (response.status().is_success(), response.json::<Value>().unwrap()["value"].take());
        if is_ok { Ok(value) } else { Err(value) }
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let answer = self.try_call(path, body.clone());
        answer.unwrap_or_else(|error| {
            panic!("{path} {:.300}: {}", body.to_string(), error["message"])
        })
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    /// The value of a JavaScript expression, awaited.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn emulate(&self, (width, height): (u32, u32), scheme: &str) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    pub fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url }));
    }

    /// Signs in with the link that `keyvouch console` prints for this token.
    pub fn sign_in(&self, service: &Service, token: &str) {
        self.open(service.command().env("KEYVOUCH_TOKEN", token).arg("console").run().ok().trim());
    }

    pub fn visit(&self, service: &Service, stop: &Stop) {
        self.open(&format!("{}{}", service.url, stop.path));
        if !stop.form.is_empty() {
            stop.form.iter().for_each(|(name, value)| self.set(name, value));
            self.navigating(|| self.act("//main//form//button", "click", json!({})));
        }
    }

    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        let found = self.call("/element", json!({ "using": "xpath", "value": xpath }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{id}/{action}"), body);
    }

    /// Runs an action that loads another page, and waits for that page.
    #[track_caller]
    fn navigating(&self, act: impl FnOnce()) {
        self.eval("window.isOld = true");
        act();
        let script = "return !window.isOld && document.readyState === 'complete'";
        let has_loaded = || self.try_call("/execute/sync", json!({ "script": script, "args": [] }));
        eventually("the next page has loaded", || has_loaded() == Ok(true.into()));
    }

    /// Clicks the link or button with this text, and waits for the next page.
    #[track_caller]
    pub fn press(&self, text: &str) {
        let xpath = format!("//*[self::a or self::button][normalize-space() = '{text}']");
        self.navigating(|| self.act(&xpath, "click", json!({})));
    }

    /// Clicks the page's main button twice, 100 ms apart. Both clicks send the form only if the first
    /// is not answered by then, so set a latency first.
    #[track_caller]
    pub fn double_click(&self) {
        self.eval(
            "(sessionStorage.sent = '', document.querySelector('main form').onsubmit = ({ submitter }) => {
                if (!sessionStorage.sent) setTimeout(() => submitter.click(), 100);
                sessionStorage.sent += 'x';
            }, null)",
        );
        self.navigating(|| {
            self.act("//main//form//button[contains(@class, 'primary')]", "click", json!({}))
        });
        assert_eq!(self.eval("sessionStorage.sent"), "xx", "the form was not sent twice");
    }

    pub fn set_latency(&self, ms: u32) {
        self.devtools("Network.enable", json!({}));
        let slow = json!({ "offline": false, "latency": ms, "downloadThroughput": -1, "uploadThroughput": -1 });
        self.devtools("Network.emulateNetworkConditions", slow);
    }

    pub fn reload(&self) {
        self.call("/refresh", json!({}));
    }

    /// Goes back, and asserts that the browser shows a page of the console and not one of its own.
    #[track_caller]
    pub fn go_back(&self) {
        self.call("/back", json!({}));
        let is_ours =
            "location.pathname.startsWith('/console') && !!document.querySelector('main h1')";
        assert_eq!(self.eval(is_ours), true, "{}", self.text());
    }

    /// Sets a field's value without keystrokes.
    #[track_caller]
    pub fn set(&self, field: &str, value: &str) {
        self.eval(&format!("document.getElementById({}).value = {}", json!(field), json!(value)));
    }

    /// Types key by key into the focused element.
    pub fn type_keys(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.call("/actions", json!({ "actions": [keyboard] }));
    }

    pub fn enter(&self) {
        self.navigating(|| self.type_keys("\u{e007}"));
    }

    pub fn text(&self) -> String {
        self.eval("document.body.innerText").as_str().unwrap().into()
    }

    #[track_caller]
    pub fn shows(&self, phrases: &[&str]) {
        let text = self.text();
        assert!(
            phrases.iter().all(|phrase| text.contains(phrase)),
            "expected {phrases:?} in {text}"
        );
    }

    /// Script, content security policy and loading errors since the last call.
    pub fn errors(&self) -> Vec<String> {
        let log = self.call("/se/log", json!({ "type": "browser" }));
        log.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    /// Saves the whole page as a PNG, however long it is.
    pub fn screenshot(&self, file: &Path) {
        let size = self.eval("[innerWidth, document.documentElement.scrollHeight]");
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let shot = self.devtools(
            "Page.captureScreenshot",
            json!({ "clip": clip, "captureBeyondViewport": true }),
        );
        fs::write(file, Base64::decode_vec(shot["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}

pub const DESKTOP: (u32, u32) = (1200, 640);
pub const PHONE: (u32, u32) = (375, 667);

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).send();
    }
}

/// The source of axe-core, which npm fetches under `target/` once.
pub fn axe_or_skip() -> Option<String> {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(AXE);
    let file = directory.join("package/axe.min.js");
    let read =
        || fs::read_to_string(&file).ok().filter(|text| Digest::of(text).to_string() == AXE_DIGEST);
    if read().is_none() {
        fs::create_dir_all(&directory).unwrap();
        let fetch = format!("tar -xzf \"$(npm pack --silent {AXE})\" package/axe.min.js");
        if !Command::new("sh").args(["-c", &fetch]).current_dir(&directory).run().succeeded() {
            skip("npm, to fetch axe-core");
            return None;
        }
    }
    Some(read().expect("axe-core has the pinned digest"))
}
