//! Building a list from grants.

use keylist::limits;
use keylist::list::KeyRecord;
use keyvouch_api::access::Via;
use keyvouch_core::lists::sql::EffectiveGrant;
use keyvouch_core::lists::sql::grants_that_fit;

#[test]
fn no_pile_of_short_grants_overfills_a_record_or_displaces_a_standing_grant() {
    let public_key: keylist::PublicKey =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILi94bGabyMZaA1XZlYL34RJih46fibEsD1yHwYI2ZYU"
            .parse()
            .unwrap();
    let effective = |seq| EffectiveGrant {
        person_id: None,
        approved_until: None,
        privileges: Default::default(),
        seq,
        id: format!("s_{seq:016}").parse().unwrap(),
        cluster: "prod".parse().unwrap(),
        fingerprint: public_key.fingerprint(),
        public_key: public_key.clone(),
        account: "a".parse().unwrap(),
        options: Some("pty".parse().unwrap()),
        nodes: Some("name=a".parse().unwrap()),
        expires_at: Some(keylist::Time::from_unix_ms(1_800_000_000_123)),
        break_glass: false,
        person: None,
        via: if seq == 0 { Via::Key } else { Via::RevokedShort },
        group: None,
        bot: None,
    };
    let effective_grants = Vec::from_iter((0..5000).map(effective));
    let grants = grants_that_fit(&effective_grants);
    assert!(
        serde_json::to_vec(&KeyRecord::new(&public_key, &grants)).unwrap().len() <= limits::RECORD
    );
    assert_eq!(
        (&grants[0].id, &grants.last().unwrap().id),
        (&effective_grants[0].id, &effective_grants[4999].id)
    );
}
