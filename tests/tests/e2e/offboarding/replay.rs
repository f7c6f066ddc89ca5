//! After a restore, the replay removes again all access that had been removed.

use keyvouch_tests::user;

use crate::support::credentials::*;
use crate::support::operations::Safe;

#[apply(on_both_engines!)]
fn suspensions_bans_bots_and_rotations_are_replayed() {
    let service = two_clusters();
    let node = web(&service);
    let [suspended, removed, banned, robbed] = ["suspended", "removed", "banned", "robbed"]
        .map(|name| with_role(&service, name, "operator"));
    let [attributed, next, planted, older] = [(); 4].map(|()| Key::ed25519());
    service.grant(&attributed, json!({ "person": "suspended" }));
    [&next, &older].into_iter().for_each(|key| drop(service.grant(key, json!({}))));
    robbed.does(&format!("key add prod --account {} {}", user(), planted.file()));
    let (held, _) = secret(&suspended, "token create held --role operator");
    let (moved, moved_id) = secret(&removed, "token create moved --role operator");
    let (join_token, join_id) = secret(&banned, "join-token create prod");
    service.does("bot create old\nbot create kept\nrole add operator --bot kept");
    let (of_old_bot, _) = secret(&service, "token create a --bot old");
    let (rotated, rotated_id) = secret(&service, "token create b --bot kept");
    let safe = Safe::with_backup_of(&service);

    let (new_secret, _) = secret(&service, &format!("token rotate {rotated_id}"));
    service.does(&format!(
        "person suspend suspended\nbot remove old\nbot create new\ntoken set {moved_id} --bot new\nperson remove removed
         join-token set prod {join_id} --bot kept\nrevoke --person banned --cluster prod\nperson key add --person banned {}
         revoke {} --with-made\nperson key add --person robbed {2}\nperson key remove --person robbed {2}",
        next.file(),
        robbed.key.file(),
        older.file()
    ));
    let (service, _) = safe.replay(service);

    assert!([&attributed, &next, &planted, &older].iter().all(|key| !node.admits(&key.line())));
    let statuses = [&held, &of_old_bot, &rotated, &new_secret, &moved]
        .map(|token| grants_root(&service, token, "prod"));
    assert_eq!(statuses, [401, 401, 401, 201, 403]);
    assert!(enrols(&service, &join_token));
    assert_eq!(
        service.lists("revocation list", "kind"),
        ["suspension", "removal", "revocation", "revocation"]
    );
    service.does("person resume suspended\naudit verify");
    assert!(node.admits(&attributed.line()) && is_known(&service, &held));
}
