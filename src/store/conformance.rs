//! What every kind of store must do while it is open.

use proptest::prelude::*;

use super::model::{Model, add, add_at, at, changes, elaborate, message, plain, remove, seeded};
use super::*;
use crate::env::{RealDisk, SimulatedDisk};

fn journals(folder: &std::path::Path) -> [StoreSettings; 2] {
    [("one", plain(16 << 10)), ("several", elaborate(16 << 10, &folder.join("side")))].map(|(name, options)| {
        StoreSettings::Journal {
            path: folder.join(name),
            sync: crate::topology::SyncPolicy::Always,
            options: options.into(),
        }
    })
}

fn simulated_stores() -> [Box<dyn Store>; 3] {
    let [one, several] = journals("data".as_ref());
    [StoreSettings::Memory, one, several].map(|settings| {
        let (store, recovered) = open(Arc::new(SimulatedDisk::new(1)), &settings, &NodeName::new("a")).unwrap();
        assert_eq!(recovered, Recovered::default());
        store
    })
}

fn on_every_store(test: impl Fn(&mut dyn Store)) {
    simulated_stores().into_iter().for_each(|mut store| test(&mut *store));
    let folder = tempfile::tempdir().unwrap();
    for settings in journals(folder.path()) {
        test(&mut *open(Arc::new(RealDisk), &settings, &NodeName::new("a")).unwrap().0);
    }
}

fn positions(store: &mut dyn Store, queue: u64, range: Range<Position>, budget: u64) -> Vec<Position> {
    store.read(QueueId(queue), range, budget).unwrap().iter().map(|loaded| loaded.position).collect()
}

#[test]
fn a_read_keeps_to_its_queue_and_range_in_order() {
    on_every_store(|store| {
        let high = 9 << 60;
        store.write(&[add(1, high, 9), add(1, 7, 9), add(0, 5, 9), add(1, 3, 9), add(2, 0, 9)], true).unwrap();
        assert_eq!(positions(store, 1, 0..u64::MAX, u64::MAX), [3, 7, high]);
        assert_eq!(positions(store, 1, 3..7, u64::MAX), [3]);
        assert_eq!(positions(store, 1, 8..high + 1, u64::MAX), [high]);
        assert!(positions(store, 1, Range { start: 7, end: 3 }, u64::MAX).is_empty());
        assert!(positions(store, 3, 0..u64::MAX, u64::MAX).is_empty());
    });
}

#[test]
fn a_read_stops_once_its_budget_is_reached_but_gives_one() {
    on_every_store(|store| {
        store.write(&[add(1, 0, 100), add(1, 1, 100), add(1, 2, 100)], false).unwrap();
        let cost = message(0, 100).cost();
        assert_eq!(positions(store, 1, 0..9, 0), [0]);
        assert_eq!(positions(store, 1, 0..9, cost), [0]);
        assert_eq!(positions(store, 1, 0..9, cost + 1), [0, 1]);
    });
}

#[test]
fn the_places_of_one_message_live_apart() {
    on_every_store(|store| {
        let history = History { deliveries: u16::MAX, moves: u8::MAX };
        let update = Op::Update { place: at(2, 8), history };
        store.write(&[add_at(&[at(1, 4), at(2, 8), at(3, 0)], 50), update, remove(1, 4)], true).unwrap();
        assert!(positions(store, 1, 0..9, 0).is_empty());
        for (queue, history) in [(2, history), (3, History::default())] {
            let loaded = store.read(QueueId(queue), 0..9, 0).unwrap().remove(0);
            assert_eq!((loaded.history, &loaded.message), (history, &*message(4, 50)));
        }
    });
}

#[test]
fn a_vacant_place_ignores_changes_and_can_be_used_again() {
    on_every_store(|store| {
        let update = Op::Update { place: at(1, 0), history: History { deliveries: 3, moves: 0 } };
        store.write(&[add(1, 0, 10), remove(1, 0), remove(1, 0), update], true).unwrap();
        assert!(positions(store, 1, 0..9, 0).is_empty());
        store.write(&[add(1, 0, 20)], true).unwrap();
        let loaded = store.read(QueueId(1), 0..9, 0).unwrap().remove(0);
        assert_eq!((loaded.history, loaded.message.body.len()), (History::default(), 20));
    });
}

#[test]
fn messages_of_every_size_come_back_whole() {
    on_every_store(|store| {
        let batch: Vec<Op> =
            (0..).zip([0, 1, 300 << 10, 7, 2 << 20, 128 << 10]).map(|(n, size)| add(1, n, size)).collect();
        store.write(&batch, true).unwrap();
        let mut model = Model::default();
        model.apply(&batch);
        model.check(store).unwrap();
    });
}

#[test]
fn the_index_gives_its_memory_back() {
    on_every_store(|store| {
        store.write(&Vec::from_iter((0..1000).map(|n| add_at(&[at(1, n), at(2, n)], 0))), false).unwrap();
        assert!(store.health().index_bytes >= 2000 * 24);
        store.write(&Vec::from_iter((0..1000).flat_map(|n| [remove(1, n), remove(2, n)])), false).unwrap();
        assert_eq!(store.health(), Health::default());
    });
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_store_reads_as_the_model_does(steps in prop::collection::vec((changes(), any::<bool>()), 1..120)) {
        for mut store in simulated_stores() {
            let (mut model, mut serial) = (Model::default(), 0);
            for (changes, tick) in &steps {
                let batch = model.batch(changes, &mut serial);
                store.write(&batch, false).unwrap();
                model.apply(&batch);
                store.maintain(*tick).unwrap();
                model.check(&mut *store).unwrap();
            }
        }
    }
}
