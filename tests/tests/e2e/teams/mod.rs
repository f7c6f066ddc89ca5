//! Teams: people, groups, roles, sign-in, contexts and the audit trail.
