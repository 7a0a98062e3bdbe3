//! Turns the XML files of ActiveMQ Classic's brokers into one topology.
//!
//! The importer drops nothing silently: it marks each part of a file that it reads, and reports whatever is unmarked at
//! the end. Its result is always valid: it parses its own output, and removes and reports what the parser refuses.

mod access;
mod broker;
mod connectors;
mod dead_letters;
mod destinations;
mod draft;
mod filters;
mod jaas;
mod ldap;
mod leftovers;
mod logins;
mod names;
mod network;
mod nodes;
mod notes;
mod outside;
mod plugins;
mod policies;
mod redelivery;
mod rules;
mod security;
mod spring;
mod store;
#[cfg(test)]
mod tests;
mod user_files;
mod virtuals;
mod xml;

use std::path::{Path, PathBuf};

use self::draft::{Entry, Map};
use self::network::Network;
use self::notes::Notes;
use self::security::Security;
use self::spring::Definitions;
use crate::base::printable::Printable;
use crate::topology::Topology;

pub(crate) struct Imported {
    /// YAML, with the notes as comments at its end.
    pub(crate) text: String,
    pub(crate) topology: Topology,
    /// Lists of `FILE:LINE:COLUMN: note`, each under its title.
    pub(crate) notes: Vec<(&'static str, Vec<String>)>,
}

/// `defined` holds the values of placeholders, and `hosts` maps the name of a node to its host.
pub(crate) fn import(files: &[PathBuf], defined: &Definitions, hosts: &Definitions) -> Result<Imported, String> {
    let (notes, mut brokers) = (Notes::default(), Vec::new());
    for file in files {
        broker::read_file(file, defined, &notes, &mut brokers)?;
    }
    for (name, host) in hosts {
        let broker = brokers.iter_mut().find(|broker| broker.name == *name);
        let broker = broker.ok_or_else(|| format!("--host: no broker is named `{name}`"))?;
        broker.host = Some(nodes::parse_host(host).ok_or_else(|| format!("--host: `{host}` is no host"))?);
    }
    let network = Network::read(&brokers);
    let security = Security::read(&brokers);
    let draft = Map::default()
        .with("nodes", nodes::read(&brokers, &network, &security))
        .with("brokers", network.outside.entry())
        .with("links", network.links(&brokers))
        .with("destinations", destinations::read(&brokers))
        .and(security.keys());
    for broker in &brokers {
        leftovers::report(&broker.element);
    }

    let (body, topology) = render_valid(draft.entry())?;
    let mut text = format!("# Made by `ferrymq import`. `ferrymq check` shows what it implies.\n\n{body}");
    for (title, lines) in notes.lists() {
        text += &format!("\n# {title}:\n");
        text.extend(lines.iter().map(|line| format!("#   {}\n", Printable(line))));
    }
    Ok(Imported { text, topology, notes: notes.lists() })
}

/// Renders the draft as YAML. Each entry that the topology's parser refuses is removed and reported.
fn render_valid(mut draft: Entry) -> Result<(String, Topology), String> {
    loop {
        let lines = draft.lines();
        let text: String = lines.iter().flat_map(|(line, _)| [line, "\n"]).collect();
        let error = match Topology::parse(&text, Path::new("")) {
            Ok(topology) => return Ok((text, topology)),
            Err(error) => error,
        };
        let (path, cause) = (error.place().and_then(|place| lines.get(place.line - 1)), error.cause());
        match path.and_then(|(_, path)| draft.remove(path)) {
            Some((origin, Some(key))) => origin.left_out(format_args!("as `{key}`, it would be refused: {cause}")),
            Some((origin, None)) => origin.left_out(format_args!("it would be refused: {cause}")),
            None => return Err(format!("these files make no valid topology: {cause}")),
        }
    }
}
