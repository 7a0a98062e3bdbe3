//! The login modules that a JAAS plugin names in `login.config`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::draft::{Entry, Map};
use super::notes::{Origin, Weight};
use super::spring::Properties;
use super::xml::{Attribute, Element};
use crate::yaml;

/// A word, a quoted text or a sign, with its line.
type Token = (String, u32);

/// What one broker's login modules come to.
#[derive(Default)]
pub(super) struct Sources {
    /// The keys of `logins`.
    pub(super) logins: Map,
    pub(super) has_guest: bool,
}

pub(super) fn read(plugin: &Element, properties: &Properties, sources: &mut Sources) {
    let named = properties.get("java.security.auth.login.config");
    let path = properties.path(named.unwrap_or("login.config"));
    let mut domains = vec![plugin.text("configuration").unwrap_or("activemq-domain")];
    if plugin.name == "jaasDualAuthenticationPlugin" {
        domains.push(plugin.text("sslConfiguration").unwrap_or("activemq-ssl-domain"));
    }
    let closed = "so none of its users can log in until you write `logins`";
    let tokens = match yaml::read_text(&path) {
        Ok(text) => tokens(&text),
        Err(error) => return plugin.leave_out(format_args!("{error}, {closed}")),
    };
    let file = Rc::from(path.display().to_string());
    for domain in domains {
        let Some(start) = tokens.array_windows().position(|[name, brace]| name.0 == domain && brace.0 == "{") else {
            plugin.leave_out(format_args!("{file} has no `{domain}`, {closed}"));
            continue;
        };
        let body = tokens[start + 2..].split(|(token, _)| token == "}").next().unwrap_or_default();
        for words in body.split(|(token, _)| token == ";") {
            if let Some(module) = module(words, |line| plugin.origin.elsewhere(&file, line), properties) {
                carry_over(&module, path.parent().unwrap_or(Path::new("")), sources);
            }
        }
    }
}

/// Quoted texts keep their first quote, so that none is taken for a sign.
fn tokens(text: &str) -> Vec<Token> {
    let (mut tokens, mut rest, mut line) = (Vec::new(), text, 1);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let (length, is_token) = match first {
            _ if first.is_whitespace() => (first.len_utf8(), false),
            '/' if rest.starts_with("//") => (through("\n", 2), false),
            '/' if rest.starts_with("/*") => (through("*/", 2), false),
            '{' | '}' | ';' | '=' => (1, true),
            '"' => {
                let mut escaped = false;
                let end = rest[1..].find(|character| {
                    let ends = !escaped && character == '"';
                    escaped = !escaped && character == '\\';
                    ends
                });
                (end.map_or(rest.len(), |end| end + 2), true)
            }
            _ => (rest.find(|it: char| it.is_whitespace() || "{};=\"".contains(it)).unwrap_or(rest.len()), true),
        };
        let (taken, after) = rest.split_at(length);
        tokens.extend(is_token.then(|| (taken.strip_suffix('"').unwrap_or(taken).to_owned(), line)));
        (line, rest) = (line + taken.matches('\n').count() as u32, after);
    }
    tokens
}

/// `CLASS FLAG NAME=VALUE…`, as an element with attributes.
fn module(words: &[Token], origin: impl Fn(u32) -> Origin, properties: &Properties) -> Option<Element> {
    let (class, line) = words.first()?;
    let mut module = Element::new(class.rsplit('.').next()?, origin(*line));
    for [(name, line), _, (value, _)] in words.array_windows().filter(|[_, sign, _]| sign.0 == "=") {
        let value = value.strip_prefix('"').unwrap_or(value).replace("\\\"", "\"").replace("\\\\", "\\");
        let mut option = Attribute::new(name, &value, origin(*line));
        properties.fill(&mut option);
        module.attributes.push(option);
    }
    Some(module)
}

fn carry_over(module: &Element, folder: &Path, sources: &mut Sources) {
    let folder = module.text("baseDir").map_or_else(|| folder.to_owned(), PathBuf::from);
    let file = |option: &str, default| {
        let name = module.text(&format!("org.apache.activemq.jaas.{option}")).unwrap_or(default);
        Entry::text(folder.join(name).display())
    };
    let keys = match module.name.as_str() {
        "PropertiesLoginModule" => vec![
            ("users_file", file("properties.user", "users.properties")),
            ("groups_file", file("properties.group", "groups.properties")),
        ],
        "TextFileCertificateLoginModule" => vec![
            ("subjects_file", file("textfiledn.user", "users.properties")),
            ("groups_file", file("textfiledn.group", "groups.properties")),
        ],
        "LDAPLoginModule" => vec![("ldap", ldap(module))],
        "GuestLoginModule" => {
            sources.has_guest = true;
            return module.origin.check("a client that gives no name gets in, in the group `anonymous`");
        }
        _ => return module.leave_out("FerryMQ has no such source of logins"),
    };
    for (key, entry) in keys {
        sources.logins.merge("the source of logins", key, entry.at(&module.origin));
    }
    for option in module.attributes.iter().filter(|option| !option.used.get()) {
        match option.name.as_str() {
            "debug" | "reload" | "initialContextFactory" | "connectionProtocol" | "authentication" => {
                option.origin.note(Weight::Needless, format_args!("`{}`: a node sees to that itself", option.name));
            }
            _ => option.leave_out("FerryMQ has no such setting"),
        }
    }
}

fn ldap(module: &Element) -> Entry {
    let text = |name| module.text(name).filter(|text| !text.is_empty()).map(Entry::text);
    let servers = module.text("connectionURL").unwrap_or_default();
    if servers.contains("ldap://") {
        module.origin.check("a node upgrades ldap:// with StartTLS, which the directory must offer");
    }
    module.accept("userSearchSubtree", "true");
    module.accept("roleSearchSubtree", "true");
    let ldap = Map::default()
        .with("servers", Entry::list(servers.split_whitespace().map(Entry::text)))
        .with("bind_dn", text("connectionUsername"))
        .with("bind_password", module.secret("connectionPassword", "ldap"))
        .with("user_base", text("userBase"))
        .with("user_filter", text("userSearchMatching"))
        .with("group_base", text("roleBase"))
        .with("group_filter", text("roleSearchMatching"))
        .with("group_attribute", text("roleName"));
    ldap.entry()
}
