//! Files that were changed behind the journal's back give a correct recovery or a refusal that names them.

use super::*;

const SEGMENT: u64 = 1024;

/// A cleanly stopped journal of several segments. With `churn`, the first are gone, and there is a checkpoint.
fn stopped(churn: u64) -> (Files, Model) {
    let mut rig = Rig::new(SEGMENT);
    rig.write(&[put("kept", "1"), add_at(&[at(1, 100), at(2, 100)], 10)]);
    rig.churn(churn);
    (0..3).for_each(|position| rig.write(&[add(2, position, 250)]));
    if churn > 0 {
        rig.pass_ticks(30);
    }
    (0..5).for_each(|position| rig.write(&[add(1, position, 250), put("last", &position.to_string())]));
    rig.write(&[remove(1, 1)]);
    drop(rig.journal);
    let mut files = files(&rig.disk);
    files.entry("reserve".into()).and_modify(Vec::clear);
    assert_eq!(files.contains_key(CHECKPOINT), churn > 0);
    (files, rig.model)
}

fn edited(files: &Files, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = files.clone();
    edit(files.get_mut(name).unwrap());
    files
}

fn head(files: &Files) -> &String {
    files.keys().rfind(|name| segment_number(name).is_some()).unwrap()
}

/// Returns the refusal, if there is one.
fn recovers_or_names(damaged: &Files, name: &str, model: &Model) -> Option<String> {
    let disk = disk_with(damaged);
    let refusal = match open(&disk, SEGMENT) {
        Ok((mut journal, recovered)) => match Model::of(&mut journal, recovered) {
            Ok(found) => {
                assert!(found == *model, "damage to {name} went unnoticed");
                return None;
            }
            failed => fatal(failed),
        },
        failed => {
            assert!(files(&disk) == *damaged, "a refused store was changed");
            fatal(failed)
        }
    };
    assert!(refusal.contains(name), "{refusal} does not name {name}");
    Some(refusal)
}

#[test]
fn a_flip_of_any_byte_is_harmless_or_named() {
    for (files, model) in [stopped(0), stopped(3)] {
        for (name, bytes) in &files {
            for offset in 0..bytes.len() {
                let damaged = edited(&files, name, |bytes| bytes[offset] ^= 1 << (offset % 8));
                let refusal = recovers_or_names(&damaged, name, &model);
                assert!(refusal.is_none_or(|text| text.contains("at offset") || text.contains("has format")));
            }
        }
    }
}

#[test]
fn a_cut_or_missing_file_before_the_head_is_harmless_or_named() {
    for (files, model) in [stopped(0), stopped(3)] {
        for (name, bytes) in &files {
            let mut without = files.clone();
            without.remove(name);
            let refusal = recovers_or_names(&without, name, &model);
            assert_eq!(refusal.is_some_and(|text| text.contains("is missing")), !bytes.is_empty(), "{name}");

            for length in (0..bytes.len()).filter(|_| name != head(&files)) {
                recovers_or_names(&edited(&files, name, |bytes| bytes.truncate(length)), name, &model);
            }
        }
    }
}

#[test]
fn a_last_batch_torn_at_any_byte_is_cut_off_for_good() {
    let mut rig = Rig::new(SEGMENT);
    rig.write(&[add(1, 0, 100)]);
    let confirmed = rig.segment_bytes() as usize;
    rig.journal.write(&[put("torn", "x"), add(1, 1, 100)], false).unwrap();
    let torn_end = rig.segment_bytes() as usize;
    rig.journal.write(&[add(1, 2, 100)], false).unwrap();
    let (files, name) = (files(&rig.disk), segment_name(1));

    for tear in confirmed..torn_end {
        let cut = edited(&files, &name, |bytes| bytes.truncate(tear));
        let holed = edited(&files, &name, |bytes| bytes[tear] ^= 0xff);
        for disk in [disk_with(&cut), disk_with(&holed)] {
            let (mut journal, found) = load(&disk, SEGMENT).unwrap();
            assert!(found == rig.model);
            // This ends just where the sound batch beyond the tear began.
            journal.write(&[put("next", "y"), add(2, 1, 100)], true).unwrap();
            disk.power_cut();
            assert!(load(&disk, SEGMENT).unwrap().1.messages.into_keys().eq([at(1, 0), at(2, 1)]));
        }
    }
}

#[test]
fn damage_is_named_by_the_offset_of_its_record_when_read_or_replayed() {
    let mut rig = Rig::new(4096);
    rig.write(&[add(1, 0, 100)]);
    let record = rig.segment_bytes() + 28;
    rig.write(&[add(1, 1, 100)]);
    rig.pass_ticks(1);
    rig.disk.open(&path(&segment_name(1))).unwrap().write_all_at(b"rot!", record + 80).unwrap();

    let named = format!("\"data/0000000001.segment\" is damaged at offset {record}: ");
    assert!(fatal(rig.journal.read(QueueId(1), 0..2, u64::MAX)).starts_with(&named));
    rig.disk.kill();
    assert!(fatal(open(&rig.disk, 4096)).starts_with(&named));
}

#[test]
fn a_damaged_checkpoint_is_done_without_while_every_segment_is_there() {
    let mut rig = Rig::new(SEGMENT);
    (0..20).for_each(|position| rig.write(&[add(1, position, 900)]));
    rig.pass_ticks(1);
    let damaged = edited(&files(&rig.disk), CHECKPOINT, |bytes| bytes[40] ^= 1);
    assert_eq!(recovers_or_names(&damaged, CHECKPOINT, &rig.model), None);
}

#[test]
fn a_store_of_a_newer_format_or_of_another_node_is_refused_untouched() {
    for (files, model) in [stopped(0), stopped(3)] {
        let newer = edited(&files, head(&files), |bytes| bytes[8] = 2);
        assert!(recovers_or_names(&newer, head(&files), &model).unwrap().contains("has format 2"));

        let torn = edited(&files, head(&files), |bytes| bytes.extend(b"torn"));
        let disk = disk_with(&torn);
        let refusal = fatal(Journal::open(Arc::new(disk.clone()), FOLDER.as_ref(), SEGMENT, &NodeName::new("b")));
        assert!(refusal.ends_with("belongs to node \"a\", not \"b\""), "{refusal}");
        assert!(super::files(&disk) == torn);
    }
}
