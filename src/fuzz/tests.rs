//! Runs each target on its seeds, which include what fuzzing has found, and on a few hundred mutations of them.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

use super::node::Node;

const MUTATIONS: u32 = 400;

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

/// `reach` is how far the best seed must get, so that a target which stops exercising its code is noticed.
fn smoke(target: fn(&[u8]) -> usize, folders: &[&str], reach: usize) {
    let files = folders.iter().flat_map(|name| fs::read_dir(folder(name)).unwrap());
    let mut seeds: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    let best = seeds.iter().map(|seed| target(seed)).max().unwrap();
    assert!(best >= reach, "the best seed gets {best} far");

    let usual = ProptestConfig::with_cases(MUTATIONS);
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..usual };
    let edits = vec((any::<Index>(), 0..3usize, vec(any::<u8>(), 0..3)), 1..4);
    let outcome = TestRunner::new(config).run(&(select(seeds), edits), |(mut input, edits)| {
        for (place, removed, added) in edits {
            let at = place.index(input.len() + 1);
            input.splice(at..input.len().min(at + removed), added);
        }
        target(&input);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn stomp() {
    smoke(super::stomp, &["fuzz/seeds/stomp"], 10);
}

#[test]
fn openwire() {
    smoke(super::openwire, &["tests/samples/openwire"], 10);
}

#[test]
fn the_recording_of_a_brokers_bridge_is_played_to_its_end() {
    let commands = super::openwire(&fs::read(folder("tests/samples/openwire/v12-duplex.broker")).unwrap());
    assert!(commands >= 15, "it makes {commands} commands");
}

#[test]
fn selector() {
    smoke(super::selector, &["fuzz/seeds/selector"], 1);
}

#[test]
fn journal() {
    smoke(super::journal, &["fuzz/seeds/journal"], 4);
}

#[test]
fn keystore() {
    smoke(super::keystore, &["fuzz/seeds/keystore"], 4);
}

#[test]
fn properties() {
    smoke(super::properties, &["fuzz/seeds/properties"], 8);
}

#[test]
fn link() {
    if std::env::var_os("FERRYMQ_WRITE_SAMPLES").is_some() {
        fs::write(folder("fuzz/seeds/link/conversation"), conversation()).unwrap();
    }
    smoke(super::link, &["fuzz/seeds/link", "tests/samples/link-v1"], 10);
}

/// The frames that a well-behaved neighbour sends to the target's node.
fn conversation() -> Vec<u8> {
    let (mut near, mut far, mut bytes) = (Node::linked("a", "b"), Node::linked("b", "a"), Vec::new());
    for _ in 0..6 {
        for frame in std::mem::take(&mut near.sent) {
            far.receive(frame);
        }
        far.send("topic://t");
        for frame in std::mem::take(&mut far.sent) {
            let body = frame.encode(&mut bytes).cloned();
            bytes.extend(body.into_iter().flatten());
            near.receive(frame);
        }
    }
    bytes
}
