//! A journal that format 1 wrote must open for ever.

use std::fs;

use super::*;
use crate::message::{BodyKind, Extras, Message, Value};
use crate::time::Timestamp;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/journal-v1");
const SEGMENT: u64 = 1024;

fn elaborate_message() -> Arc<Message> {
    let mut message = Message::sample("topic://prices.eu", 7, "Köln".as_bytes());
    message.head.body_kind = BodyKind::Text;
    message.head.priority = 8;
    message.head.expires = Some(Timestamp(1_800_000_000_000));
    let whole = [Value::Null, Value::Bool(true), Value::Byte(-1), Value::Short(-2), Value::Int(-3), Value::Long(-4)];
    let values = whole.into_iter().chain([Value::Float(0.5), Value::Double(2.5), Value::String("text".into())]);
    for (number, value) in values.enumerate() {
        message.head.set_property(&format!("p{number}"), value);
    }
    let extras: &mut Extras = message.head.extras_mut();
    extras.correlation_id = Some("17".into());
    extras.reply_to = Some("queue://answers".parse().unwrap());
    extras.jms_type = Some("quote".into());
    extras.group = Some("eu".into());
    extras.group_sequence = 3;
    extras.original_destination = Some("topic://prices".parse().unwrap());
    Arc::new(message)
}

/// Every kind of op. The sample has round 0 in its checkpoint, and round 1 after it.
fn batches(round: u64) -> [Vec<Op>; 3] {
    let history = History { deliveries: 300, moves: 2 };
    let places = [at(1, round), at(2, 9 << 60 | round)];
    [
        vec![Op::Add { message: elaborate_message(), history: History::default(), places: places[..].into() }],
        vec![add(3, round, 700), add(4, round, 10), put(&format!("kept {round}"), "value"), put("gone", "")],
        vec![Op::Update { place: places[1], history }, remove(4, round), Op::Delete { key: "gone".into() }],
    ]
}

#[test]
fn the_stored_sample_of_format_1_opens() {
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let files: Files = fs::read_dir(SAMPLE).unwrap().map(|entry| read(entry.unwrap())).collect();
    assert!(files.contains_key(CHECKPOINT) && !files.contains_key(&segment_name(3)), "it needs its checkpoint");
    let mut model = Model::default();
    (0..2).flat_map(batches).for_each(|batch| model.apply(&batch));
    assert_eq!(load(&disk_with(&files), SEGMENT).unwrap().1, model);
}

#[test]
#[ignore = "replaces the stored sample, which must not change once the format is released"]
fn write_the_sample_of_format_1() {
    let mut rig = Rig::new(SEGMENT);
    batches(0).iter().for_each(|batch| rig.write(batch));
    rig.churn(3);
    rig.pass_ticks(30);
    batches(1).iter().for_each(|batch| rig.write(batch));
    drop(rig.journal);

    fs::remove_dir_all(SAMPLE).unwrap();
    fs::create_dir(SAMPLE).unwrap();
    for (name, bytes) in files(&rig.disk).iter().filter(|(name, _)| !["lock", "reserve"].contains(&name.as_str())) {
        fs::write(Path::new(SAMPLE).join(name), bytes).unwrap();
    }
}
