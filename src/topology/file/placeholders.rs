//! What stands in for unset variables when the simulator reads a production file.

use crate::yaml::Variables;

/// The keys of logins, access rules and TLS for which any word will do.
const SECURITY_KEYS: &str = "name groups read write file users_file subjects_file groups_file audit keystore cert key \
    alias truststore ca revoked password key_password truststore_password bind_password group_attribute";

#[derive(Default)]
pub(super) struct Placeholders {
    made: u16,
}

impl Variables for Placeholders {
    /// Each is different, so that none clashes with another.
    fn placeholder(&mut self, key: &str) -> Option<String> {
        self.made = self.made.checked_add(1)?;
        let number = self.made;
        match key {
            "address" | "bind" | "dial" => Some(format!("unset-{number}.invalid:7400")),
            "listen" | "admin" => Some(format!("127.0.0.1:{number}")),
            "mesh" | "certs" | "path" | "archive" => Some(format!("unset-{number}")),
            "url" => Some(format!("postgres://unset@unset-{number}.invalid/unset")),
            "table_prefix" => Some(format!("unset_{number}")),
            _ if SECURITY_KEYS.split(' ').any(|known| known == key) => Some(format!("unset-{number}")),
            "subject" | "bind_dn" | "user_base" | "group_base" => Some(format!("CN=unset-{number}")),
            "servers" => Some("ldaps://unset.invalid".to_owned()),
            "user_filter" | "group_filter" => Some("(uid={user})".to_owned()),
            "anonymous" | "start_tls" => Some("true".to_owned()),
            _ => None,
        }
    }
}
