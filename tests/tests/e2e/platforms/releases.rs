//! The chart, installed by Helm into a real API server, with pods run from the stored specs.

use keyvouch_tests::{Daemon, Key, Node, Postgres, Run, Sshd, binary, eventually};

use super::cluster::Cluster;
use super::pod::Pod;

const ADDRESSES: [&str; 2] = ["127.0.0.2", "127.0.0.3"];
const URLS: [&str; 2] = ["https://127.0.0.2:7422", "https://127.0.0.3:7422"];

fn cluster() -> Option<Cluster> {
    Cluster::new().inspect(|cluster| cluster.make_namespace("keyvouch", "restricted"))
}

fn release(cluster: &Cluster, settings: &str) {
    let script = format!(
        "helm upgrade --install keyvouch keyservice/deploy/chart --set 'urls={{{}}}' \
         --set image.repository=localhost/keyvouch --set-string image.tag=1 {settings}",
        URLS.join(",")
    );
    let ran = cluster.sh(&script);
    // Helm would warn, for example, of a pod that violates the namespace's security standard.
    assert!(ran.succeeded() && !ran.stderr.contains("Warning"), "{ran:#?}");
}

struct Replica<'a> {
    cluster: &'a Cluster,
    pod: Pod<'a>,
    process: Daemon,
}

impl<'a> Replica<'a> {
    fn start(cluster: &'a Cluster, number: usize) -> Self {
        let pod = Pod::of(cluster, "deploy/keyvouch", ADDRESSES[number]);
        Self { cluster, process: pod.start("containers"), pod }
    }

    fn ready(self) -> Self {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            eventually(probe, || self.pod.passes(probe));
        }
        self
    }

    fn stop(self) {
        self.pod.end("containers", "TERM", self.process);
    }

    fn exec(&self, command: &str, input: &str) -> String {
        self.cluster
            .shell(&format!("{} {command}", self.pod.exec()))
            .run_with(input.as_bytes())
            .ok()
    }

    fn enrol(&self) -> (Node, Sshd) {
        self.exec("keyvouch cluster create prod", "");
        let node = Node::blank();
        node.enroll(&URLS, self.exec("keyvouch join-token create prod", "").trim(), "web-1").ok();
        let sshd = Sshd::start(&node);
        (node, sshd)
    }

    /// Only a service with the keys that the node has pinned can let a new key in.
    fn admits_a_new_key(&self, (node, sshd): &(Node, Sshd)) -> Key {
        let key = Key::ed25519();
        self.exec("keyvouch key add prod --account root -", &key.line());
        node.sync();
        assert!(sshd.admits(&key));
        key
    }
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn on_sqlite_the_keys_survive_a_reinstall_and_a_backup_restores() {
    let Some(cluster) = cluster() else { return };
    release(&cluster, "");
    let replica = Replica::start(&cluster, 0).ready();
    let node = replica.enrol();
    let first = replica.admits_a_new_key(&node);

    replica.stop();
    cluster.sh("helm uninstall keyvouch").ok();
    assert!(cluster.get("deploy/keyvouch").is_null());
    release(&cluster, "");
    let replica = Replica::start(&cluster, 0).ready();
    replica.admits_a_new_key(&node);

    let backup = "keyvouch backup /tmp/backup >&2 && cat /tmp/backup && rm /tmp/backup";
    replica.exec(&format!("sh -c '{backup}' >keyvouch.backup"), "");
    replica.exec("keyvouch revoke -", &first.line());
    replica.exec("keyvouch audit list -o jsonl >audit.jsonl", "");
    replica.stop();

    release(&cluster, "--set maintenance=true");
    let replica = Replica::start(&cluster, 0);
    let (exec, aside) = (
        replica.pod.exec(),
        "cd $KEYVOUCH_DATA_DIR && mkdir before && mv admin.token ca.pem key* url before",
    );
    let restore = format!(
        "{exec} sh -c '{aside}'
        tar -c keyvouch.backup audit.jsonl | {exec} tar -xC /tmp
        {exec} keyvouch restore /tmp/keyvouch.backup --replay /tmp/audit.jsonl"
    );
    cluster.sh(&restore).ok();
    replica.stop();
    release(&cluster, "--set maintenance=false");
    let replica = Replica::start(&cluster, 0).ready();
    replica.admits_a_new_key(&node);
    assert!(!node.1.admits(&first));
    replica.stop();

    let behind_ingress = "--set tls.behindProxy=true,ingress.enabled=true,ingress.tlsSecret=given \
        --set service.type=NodePort,service.nodePort=30422,service.externalTrafficPolicy=Local \
        --set 'urls={https://keys.example.com}','trustedProxies={10.0.0.0/8}'";
    release(&cluster, behind_ingress);
    assert!(
        Replica::start(&cluster, 0).ready().exec("keyvouch node list prod", "").contains("web-1")
    );
    assert_eq!(cluster.get("ingress/keyvouch")["spec"]["rules"][0]["host"], "keys.example.com");
}

#[test]
#[ignore = "boots a machine; run by `make test-packages`"]
fn on_postgresql_replicas_share_keys_that_rotate_and_survive_a_reinstall() {
    let Some(cluster) = cluster() else { return };
    let Some(mut postgres) = Postgres::start_or_skip() else { return };
    let (database, name) = (postgres.database(), postgres.address.ip().to_string());
    let certified = rcgen::generate_simple_self_signed([name]).unwrap();
    let empty = postgres.database();
    postgres.require_tls(&certified.cert.pem(), &certified.signing_key.serialize_pem());
    cluster.machine.write("/etc/keyvouch/db-ca.pem", &certified.cert.pem());
    cluster.machine.copy_in(binary("keyvouch"), "/usr/local/bin/keyvouch");
    let secret = "kubectl create secret generic keyvouch-keys --from-file keyvouch-data/keys/keyring.json \
        --from-file keyvouch-data/admin.token --from-file keyvouch-data/database.url \
        --dry-run=client -o yaml | kubectl apply --server-side -f -";
    let script = format!(
        "export KEYVOUCH_DATABASE='{database}?sslmode=verify-full&sslrootcert=/etc/keyvouch/db-ca.pem'
        keyvouch init --data-dir keyvouch-data
        {secret}
        kubectl create secret generic db-ca --from-file ca.crt=/etc/keyvouch/db-ca.pem"
    );
    cluster.sh(&script).ok();
    let settings = "--set replicas=2,postgres.keysSecret=keyvouch-keys,postgres.caSecret=db-ca";
    release(&cluster, settings);
    let [one, two] = [0, 1].map(|number| Replica::start(&cluster, number)).map(Replica::ready);
    let node = one.enrol();
    let first = two.admits_a_new_key(&node);
    assert!(one.exec("keyvouch bootstrap prod --format shell", "").contains(URLS[0]));

    let rotate = "keyvouch rotate tls --data-dir keyvouch-data --backup keyvouch.backup";
    cluster.sh(&format!("{rotate}; {secret}")).ok();
    one.pod.sync_volumes();
    eventually("the replica with the old keys is not ready", || !two.pod.passes("readinessProbe"));
    two.pod.sync_volumes();
    eventually("it has the new ones", || two.pod.passes("readinessProbe"));
    one.stop();
    two.admits_a_new_key(&node);

    postgres.stop();
    eventually("it is not ready", || !two.pod.passes("readinessProbe"));
    assert!(two.pod.passes("livenessProbe") && node.1.admits(&first));
    postgres.restart();
    two.ready().stop();

    let script = "helm uninstall keyvouch
        openssl req -x509 -newkey ed25519 -nodes -subj /CN=given -keyout tls.key -out tls.crt
        kubectl create secret tls given --cert tls.crt --key tls.key
        kubectl create secret generic database --from-file uri=keyvouch-data/database.url";
    cluster.sh(&format!("{script} --from-literal mistaken={empty}")).ok();
    let mistaken = "postgres.urlSecret.name=database,postgres.urlSecret.key=mistaken";
    release(&cluster, &format!("{settings},{mistaken}"));
    Pod::of(&cluster, "deploy/keyvouch", ADDRESSES[0]).run("containers").fails_with("is empty");
    release(&cluster, &format!("{settings},tls.secret=given,postgres.urlSecret.name=database"));
    let replica = Replica::start(&cluster, 0).ready();
    replica.admits_a_new_key(&node);
    let shown = cluster.sh("openssl s_client -connect 127.0.0.2:7422").stdout;
    assert!(shown.contains("subject=CN = given"), "{shown}");
}
