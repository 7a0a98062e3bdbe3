//! The world's own behaviour. The links are tested on it next door.

mod bench;
mod links;
mod refusals;

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::path::Path;
use std::rc::Rc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::bench::{A, B, PAIR, millis, seconds, topology};
use super::*;
use crate::env::Disk;

fn world() -> World {
    World::new(&topology(PAIR), 1, DEFAULT_TICK)
}

#[test]
fn a_panic_in_a_spawned_task_fails_the_step() {
    let mut world = world();
    world.boot(&A, |_| async {
        tokio::spawn(async { panic!("on purpose") });
        pending().await
    });
    assert!(world.step().unwrap_err().to_string().contains("on purpose"));
}

#[test]
fn clocks_are_exact_across_boots_and_can_be_skewed() {
    let mut world = world();
    world.machine(&B).set_clock_skew(-600_000);
    world.run_for(seconds(3)).unwrap();
    let seen = Rc::new(RefCell::new(Vec::new()));
    for node in [&*A, &*B] {
        let seen = seen.clone();
        world.boot(node, |env| async move {
            tokio::time::sleep(millis(10_002)).await;
            seen.borrow_mut().push(env.wall_clock().0 as i64 - EPOCH.as_millis() as i64);
        });
    }
    world.run_for(seconds(11)).unwrap();
    assert_eq!(*seen.borrow(), [13_002, 13_002 - 600_000]);
    assert!(!world.is_running(&A));
}

#[test]
fn each_boot_draws_other_numbers() {
    let mut world = world();
    let mut draws = std::collections::BTreeSet::new();
    for node in [&*A, &*A, &*B] {
        world.boot(node, |env| {
            draws.insert(env.random::<8>());
            async {}
        });
    }
    assert_eq!(draws.len(), 3);
}

#[test]
fn a_client_is_served_until_the_node_is_killed() {
    let mut world = world();
    world.boot(&A, |env| async move {
        let address = env.resolve("localhost", 61616).await.unwrap()[0];
        let mut listener = env.listen(address).await.unwrap();
        assert!(env.listen(address).await.is_err());
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.write_all(b"hello").await.unwrap();
        pending().await
    });
    let (network, read) = (world.network().clone(), Rc::new(RefCell::new(None)));
    world.spawn({
        let read = read.clone();
        async move {
            let mut text = String::new();
            network.connect(&A, 61616).unwrap().read_to_string(&mut text).await.unwrap();
            read.replace(Some(text));
        }
    });
    world.run_for(seconds(1)).unwrap();
    assert_eq!(*read.borrow(), None);
    assert!(world.network().connect(&B, 61616).is_err());
    world.kill(&A);
    world.step().unwrap();
    assert_eq!(read.borrow().as_deref(), Some("hello"));
    assert!(world.network().connect(&A, 61616).is_err());
}

#[test]
fn syncs_take_time_and_work_without_power_never_returns() {
    let mut world = world();
    world.machine(&A).set_sync_time(millis(100));
    let returns = Rc::new(Cell::new(0));
    let count = returns.clone();
    world.boot(&A, |env| async move {
        env.disk().create_folder(Path::new("data")).unwrap();
        loop {
            let disk = env.disk();
            env.blocking(move || drop(disk.sync_folder(Path::new("data")))).await;
            count.set(count.get() + 1);
        }
    });
    world.run_for(millis(1050)).unwrap();
    assert_eq!(returns.get(), 10);
    world.machine(&A).set_sync_time(Duration::ZERO);
    world.machine(&A).disk().cut_power_at(1);
    world.run_for(seconds(1)).unwrap();
    assert_eq!((returns.get(), world.is_running(&A)), (11, false));
}

#[test]
fn unsynced_writes_outlast_a_kill_but_not_every_power_cut() {
    assert!((0..10).filter(|seed| !outlasts_a_power_cut(*seed)).count() > 0);
}

fn outlasts_a_power_cut(seed: u64) -> bool {
    let mut world = World::new(&topology(PAIR), seed, DEFAULT_TICK);
    let (folder, path, written) = (Path::new("data"), Path::new("data/file"), vec![1; 1 << 16]);
    world.boot(&A, |env| {
        env.disk().create_folder(folder).unwrap();
        let file = env.disk().create(path).unwrap();
        env.disk().sync_folder(folder).unwrap();
        file.write_all_at(&written, 0).unwrap();
        pending()
    });
    let is_whole = |world: &World| {
        let mut read = vec![0; written.len()];
        world.machine(&A).disk().open(path).unwrap().read_exact_at(&mut read, 0).is_ok() && read == written
    };
    world.kill(&A);
    assert!(is_whole(&world));
    world.cut_power(&A);
    let outlasts = is_whole(&world);
    world.machine(&A).replace_disk();
    assert!(world.machine(&A).disk().open(path).is_err());
    outlasts
}
