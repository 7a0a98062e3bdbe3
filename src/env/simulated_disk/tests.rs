use super::*;

fn path(name: &str) -> PathBuf {
    Path::new("data").join(name)
}

/// A disk whose file `a` durably holds two sectors of ones.
fn prepared(seed: u64) -> (SimulatedDisk, Box<dyn DiskFile>) {
    let disk = SimulatedDisk::new(seed);
    disk.create_folder(Path::new("data")).unwrap();
    let file = disk.create(&path("a")).unwrap();
    file.write_all_at(&[1; 1024], 0).unwrap();
    file.sync().unwrap();
    disk.sync_folder(Path::new("data")).unwrap();
    (disk, file)
}

/// The first byte of each sector of `a`.
fn sectors(disk: &SimulatedDisk) -> Vec<u8> {
    let file = disk.open(&path("a")).unwrap();
    let mut bytes = vec![9; file.size().unwrap() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes.into_iter().step_by(512).collect()
}

fn outcomes<T: Ord>(run: impl Fn(SimulatedDisk, Box<dyn DiskFile>) -> T) -> Vec<T> {
    let outcome = |seed| {
        let (disk, file) = prepared(seed);
        run(disk, file)
    };
    assert!((0..20).all(|seed| outcome(seed) == outcome(seed)), "a seed decides the outcome");
    (0..200).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn a_power_cut_keeps_any_subset_of_unsynced_sectors() {
    let seen = outcomes(|disk, file| {
        file.write_all_at(&[2; 1024], 512).unwrap();
        disk.kill();
        assert_eq!(sectors(&disk), [1, 2, 2]);
        disk.power_cut();
        sectors(&disk)
    });
    assert_eq!(seen, [&[1, 1][..], &[1, 1, 0], &[1, 1, 2], &[1, 2], &[1, 2, 0], &[1, 2, 2]]);
}

#[test]
fn a_power_cut_keeps_any_subset_of_unsynced_names() {
    let seen = outcomes(|disk, _| {
        disk.rename(&path("a"), &path("b")).unwrap();
        disk.create(&path("c")).unwrap();
        disk.power_cut();
        disk.list(Path::new("data")).unwrap().concat()
    });
    assert_eq!(seen, ["a", "ac", "b", "bc"]);
}

#[test]
fn a_later_sync_does_not_make_up_for_a_failed_one() {
    let seen = outcomes(|disk, file| {
        file.write_all_at(&[2; 1024], 0).unwrap();
        disk.fail_call(1, ErrorKind::Other);
        file.sync().unwrap_err();
        file.write_all_at(&[2; 512], 0).unwrap();
        file.sync().unwrap();
        disk.power_cut();
        sectors(&disk)
    });
    assert_eq!(seen, [[2, 1], [2, 2]]);
}

#[test]
fn a_planned_cut_stops_everything_until_the_restart() {
    let (disk, file) = prepared(1);
    let lock = disk.lock(&path("lock")).unwrap();
    assert_eq!(disk.lock(&path("lock")).err().unwrap().kind(), ErrorKind::WouldBlock);
    disk.cut_power_at(2);
    file.size().unwrap();
    assert!(!disk.is_powered_off());
    file.size().unwrap_err();
    assert!(disk.is_powered_off() && disk.open(&path("a")).is_err());

    disk.power_cut();
    file.size().unwrap_err();
    let _successor = disk.lock(&path("lock")).unwrap();
    drop(lock);
    assert!(disk.lock(&path("lock")).is_err(), "a dead process releases nobody's lock");
}

#[test]
fn a_full_disk_takes_a_part_and_shrinking_leaves_zeros() {
    let (disk, file) = prepared(1);
    disk.set_capacity(Some(1536));
    assert_eq!(file.write_all_at(&[2; 1536], 512).unwrap_err().kind(), ErrorKind::StorageFull);
    assert_eq!((sectors(&disk), disk.used_bytes()), (vec![1, 2, 2], 1536));
    file.set_size(512).unwrap();
    file.set_size(1024).unwrap();
    assert_eq!(sectors(&disk), [1, 0]);
    assert_eq!((disk.counters().syncs, disk.counters().bytes_written), (2, 2048));
}
