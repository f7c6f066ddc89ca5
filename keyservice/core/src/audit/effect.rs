//! What each kind of event gives, and what it takes away.

use super::event::Event;
use crate::grants::rules::outlasts;
use crate::grants::terms::GrantTerms;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    /// Something that only the service acts on, such as a token, a role or a node's credential.
    Right,
    /// Something that lets a key in, and so must reach the nodes.
    Access,
}

/// What an event may do. If in doubt, an event claims more.
#[derive(Debug, Clone, Copy)]
pub struct Effect {
    pub gives: Reach,
    pub takes: Reach,
}

impl Event {
    #[rustfmt::skip]
    pub fn effect(&self) -> Effect {
        use Event::*;
        use Reach::*;
        let access_if = |is_so: bool| if is_so { Access } else { Nothing };
        let of_expiry = |old, new| (access_if(outlasts(new, old)), access_if(outlasts(old, new)));
        let of_terms = |old: &GrantTerms, new: &GrantTerms| match old.allow_the_same(new) {
            true => of_expiry(old.expires_at, new.expires_at),
            false => (Access, Access),
        };
        let (gives, takes) = match self {
            AuditArchived { .. } | BotCreated { .. } | ClockReset { .. } | ClusterHalted { .. }
            | ConsoleLinkMade { .. } | ConsoleOpened { .. } | GroupCreated { .. }
            | ServiceCreated { .. } | ServiceUpgraded {} | SignedIn { invitation: None, .. }
            | SigningKeysRotated { .. } | RefusalsConfirmed { .. } | ScimGroupSet(_)
            | ConfigApplied { .. } | BotSignedIn(_) | RequestFiled { .. }
            // The short grants that end with a request have a record of their own.
            | RequestEnded(_) => (Nothing, Nothing),

            ClusterCreated { .. } | ClusterResumed(_) | Invited { .. } | JoinTokenCreated(_)
            | NodeEnrolled { replaced: None, .. } | PersonCreated { .. } | RoleAdded { .. }
            | ServiceRestored(_) | TokenCreated(_) | RefusalsDismissed { .. } | IssuerAdded { .. }
            | JoinRuleAdded { .. } | RequestApproved(_) | TrustAdded { .. } | WebhookAdded { .. } => (Right, Nothing),

            GrantAdded { .. } | KeyRegistered { .. } | KeysAdded(_) | KeysImported(_)
            | PersonResumed { .. } | RevocationLifted { .. } | ShortGrantsAdded { .. }
            | SignedIn { invitation: Some(_), .. } | PersonReleased { .. } => (Access, Nothing),

            BotRemoved { .. } | ClusterRemoved { .. } | ConsolesClosed { .. } | InvitationRemoved(_)
            | JoinTokenRemoved { .. } | NodeDestroyed { .. } | RoleRemoved(_) | SignedOut(_)
            | TokenRemoved { .. } | SsoRemoved { .. } | IssuerRemoved { .. } | JoinRuleRemoved { .. }
            | RequestCancelled(_) | RequestDenied(_) | RequestUsed(_) | TrustRemoved(_)
            | WebhookRemoved { .. } => (Nothing, Right),

            GrantRemoved(_) | GroupRemoved { .. } | KeyRemoved(_) | KeysExpired { .. }
            | KeyUnregistered { .. } | NodeRemoved { .. } | PersonRemoved(_) | PersonSuspended(_)
            | RevocationExtended { .. } | Revoked(_) | ShortGrantRemoved(_) | ShortGrantsEnded { .. }
            | ShortGrantsReleased { .. } | TakenBack { .. } | PersonHeldBack { .. } => (Nothing, Access),

            AdminTokenReset { .. } | HostKeysChanged { .. } | JoinTokenGivenToBot { .. }
            | NodeCredentialReplaced { .. } | RouteChanged { .. } | SshSettingsChanged { .. }
            | TokenGivenToBot { .. } | TokenRotated { .. } | GroupSet { .. } | GroupRenamed { .. }
            | PersonLinked { .. } | PersonRenamed { .. } | PersonUnlinked { .. } | SsoSet(_)
            | ApprovalRuleChanged { .. } | IssuerKeysSet { .. } => (Right, Right),

            ScimUserSet(user) if user.active == Some(false) => (Nothing, Right),
            ScimUserSet(_) => (Right, Nothing),

            NodeEnrolled { replaced: Some(_), .. } => (Right, Access),
            ClusterChanged { .. } | NodeRelabelled { .. } | PersonChanged { .. }
            | PersonAccountChanged { .. } | NodeRenamed { .. } => (Access, Access),
            MembersChanged { renewed, .. } if !renewed.is_empty() => (Access, Access),
            MembersChanged { added, removed, .. } => {
                (access_if(!added.is_empty()), access_if(!removed.is_empty()))
            }
            KeyChanged { before, grant } => of_terms(before, &grant.terms()),
            GrantChanged { before, grant } => of_terms(before, &GrantTerms::of_team(grant)),
            PersonExpiryChanged { before, expires_at, .. } => of_expiry(*before, *expires_at),
            RoleExpiryChanged { before, binding } => {
                let (gives, takes) = of_expiry(*before, binding.expires_at);
                (gives.min(Right), takes.min(Right))
            }
        };
        Effect { gives, takes }
    }

    /// Whether short grants must be rechecked, since the event may remove what allowed them.
    pub fn can_end_short_grants(&self) -> bool {
        use Event::*;
        // These events are frequent, and no short grant depends on another, or on a sign-in.
        let is_exempt =
            matches!(self, ShortGrantsReleased { .. } | SignedOut(_) | ConsolesClosed { .. });
        // These can follow other changes in their write, such as a replay or a new login name.
        let is_mixed = matches!(
            self,
            ClusterResumed(_)
                | ServiceRestored(_)
                | ServiceUpgraded {}
                | PersonResumed { .. }
                | Invited { .. }
        );
        is_mixed || self.effect().takes > Reach::Nothing && !is_exempt
    }
}
