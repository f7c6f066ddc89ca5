//! Which keys and accounts a node's sshd takes, by the node's last scan.

row! {
    #[derive(Clone, PartialEq, Eq, Hash)]
    pub struct SshdRules {
        /// Separated by commas.
        pub refused_key_types: String,
        /// `None` if the node may have others.
        pub accounts: Option<Vec<String>>,
    }
}

impl SshdRules {
    pub fn refuses(&self, key_type: &str) -> bool {
        self.refused_key_types.split(',').any(|listed| listed == key_type)
    }

    /// Why sshd refuses a login, whatever the helper prints.
    pub fn refusal(&self, account: Option<&str>, key_type: Option<&str>) -> Option<String> {
        if let Some(key_type) = key_type.filter(|key_type| self.refuses(key_type)) {
            return Some(format!("sshd refuses keys of the type {key_type}"));
        }
        let (account, accounts) = account.zip(self.accounts.as_ref())?;
        if accounts.iter().any(|other| other == account) {
            return None;
        }
        let alike = accounts.iter().find(|other| other.eq_ignore_ascii_case(account));
        let alike = alike.map(|other| format!(", only {other}")).unwrap_or_default();
        Some(format!("the node has no account {account}{alike}"))
    }
}
