//! Whether a stray key gets in, as SQL.

use keylist::Time;

use crate::db::prelude::*;

/// Each stray key `s`, with its node `n` and that node's scan `sc`.
pub(crate) const STRAYS: &str =
    "strays s JOIN nodes n ON n.id = s.node JOIN scans sc ON sc.node = s.node";

/// An SQL condition: the sshd of the node `n`, whose scan is `sc`, is known not to read the KRL.
pub(crate) const KRL_UNREAD: &str =
    "(COALESCE(n.krl_read_by_sshd, 1) = 0 OR COALESCE(sc.reads_krl, 1) = 0)";

/// An SQL condition on [`STRAYS`]: the key gets in through the place where it was found.
pub(crate) fn gets_in(cluster: &Name, now: Time) -> Sql {
    gets_in_once(cluster, now, false)
}

/// With `is_settled`, as if the node had confirmed every revocation.
pub(crate) fn gets_in_once(cluster: &Name, now: Time, is_settled: bool) -> Sql {
    // A key file outlasts the node's list, so only the word that the machine is gone ends it.
    sql!("s.live = 1 AND COALESCE(s.expires_at > $now, TRUE) AND n.gone_at IS NULL AND NOT")
        .then(krl_stops(sql!("s.fingerprint"), cluster, is_settled))
}

/// An SQL condition: sshd on the node `n`, whose scan is `sc`, reads a KRL that holds `key`.
pub(crate) fn krl_stops(key: Sql, cluster: &Name, is_settled: bool) -> Sql {
    let has_confirmed = "n.krl_current = 1
        AND (n.confirmed_epoch, n.confirmed_counter) >= (COALESCE(m.epoch, 0), COALESCE(m.counter, 0))";
    let most = keylist::limits::KRL;
    let ban = sql!(
        "(NOT {KRL_UNREAD} AND EXISTS (SELECT 1 FROM bans b
            LEFT JOIN marks m ON m.revocation = b.revocation AND m.cluster = $cluster
         WHERE b.lifted = 0 AND COALESCE(b.cluster, $cluster) = $cluster
            AND (sc.pins_krl = 1 OR b.seq > COALESCE((SELECT o.seq FROM bans o
                WHERE o.lifted = 0 AND COALESCE(o.cluster, $cluster) = $cluster ORDER BY o.seq DESC LIMIT 1 OFFSET {most}), -1))
            AND b.fingerprint ="
    );
    ban.then(key).and_if(!is_settled, has_confirmed).then(sql!("))"))
}
