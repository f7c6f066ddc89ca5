//! Revocation with proof: the agent, receipts, the KRL, logins and open connections.
