use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use talent_sync_model::checkpoint::{Ahead, Lane};

use super::*;

type Record = (i64, Option<i64>);

fn unread(end: i64) -> Checkpoint {
    Checkpoint { ahead: Some(Ahead { from: end, next: end }), ..Checkpoint::at(0, None) }
}

fn read(history: &mut History, partition: i32, (offset, key): Record) {
    let entry = Entry::BadLine { line: offset as u64, cause: "", raw: serde_bytes::Bytes::new(&[]) };
    history.take(partition, Checkpoint::at(offset + 1, None), Some((key.map(Id::from_number), entry)));
}

fn offsets(chunk: &Chunk) -> impl Iterator<Item = i64> {
    chunk.iter().map(|entry| match entry.unwrap() {
        Entry::BadLine { line, .. } => line as i64,
        other => panic!("{other:?} was never read"),
    })
}

/// The offsets in the order that they are committed, and how often a run began within a window.
fn load_with_crashes(records: &[Record], end: i64, rng: &mut ChaCha8Rng) -> (Vec<i64>, usize) {
    let (mut committed, mut stored, mut resumptions) = (Vec::new(), unread(end), 0);
    while let Some(mut history) = History::of(&[(0, stored)].into(), rng.random_range(1..60)) {
        resumptions += usize::from(stored.window.is_some());
        let start = history.start_of(0, 0).unwrap();
        let mut records = records.iter().filter(|(offset, _)| *offset >= start);
        while stored.ahead.is_some() {
            match records.next() {
                Some(record) => read(&mut history, 0, *record),
                None => history.take(0, Checkpoint::at(end, None), None),
            }
            if rng.random_ratio(1, 100) {
                history.close_windows();
            }
            let (chunk, moved) = history.give();
            committed.extend(offsets(&chunk));
            moved.values().for_each(|to| stored.advance(Lane::History, *to));
            if !moved.is_empty() && rng.random_ratio(1, 4) {
                break;
            }
        }
    }
    (committed, resumptions)
}

#[test]
fn each_record_is_given_once_and_in_its_keys_order_whenever_the_job_restarts() {
    let (mut resumptions, mut regrouped) = (0, 0);
    for seed in 0..300 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (end, keys) = (rng.random_range(1..400), rng.random_range(1..80));
        // Compaction and transaction markers leave holes, and the live lane's records follow.
        let record = |offset| {
            rng.random_ratio(9, 10).then(|| (offset, rng.random_ratio(99, 100).then(|| rng.random_range(0..keys))))
        };
        let records: Vec<Record> = (0..end + 2).filter_map(record).collect();
        let (committed, resumed) = load_with_crashes(&records, end, rng);

        let key_of: BTreeMap<_, _> = records.into_iter().filter(|(offset, _)| *offset < end).collect();
        let mut sorted = committed.clone();
        sorted.sort_unstable();
        assert_eq!(sorted, Vec::from_iter(key_of.keys().copied()), "seed {seed}");
        for (place, passer) in committed.iter().enumerate() {
            for passed in committed[place..].iter().filter(|later| *later < passer) {
                let keys = key_of[passer].zip(key_of[passed]);
                assert!(keys.is_some_and(|(one, other)| one != other), "seed {seed}: {passer} passed {passed}");
            }
        }
        (resumptions, regrouped) = (resumptions + resumed, regrouped + usize::from(sorted != committed));
    }
    assert!(resumptions > 100 && regrouped > 100, "{resumptions} resumptions, {regrouped} regrouped");
}

#[test]
fn a_silent_partition_gives_up_its_window_and_lets_the_next_take_a_turn() {
    let mut history = History::of(&[0, 1, 2].map(|partition| (partition, unread(1_000_000))).into(), 1_000).unwrap();
    read(&mut history, 0, (0, Some(7)));
    let heard_at = Instant::now();
    history.review(true, heard_at);
    history.review(false, heard_at + PATIENCE / 2);
    assert!(history.in_turn().eq([0]) && !history.has_records_to_give());

    history.review(false, heard_at + PATIENCE);
    assert!(history.in_turn().eq([0, 1]));
    assert_eq!(history.give().1, [(0, Checkpoint::at(1, None))].into());
}

#[test]
fn many_versions_of_few_keys_fill_no_more_than_a_fixed_window() {
    let mut history = History::of(&[(0, unread(i64::MAX))].into(), 100_000).unwrap();
    let raw = serde_bytes::Bytes::new(&[0; 1_000]);
    let read_before_giving = (0..200_000).position(|offset| {
        let record = (Some(Id::from_number(offset % 10_000)), Entry::BadLine { line: 0, cause: "", raw });
        history.take(0, Checkpoint::at(offset + 1, None), Some(record));
        history.has_records_to_give()
    });
    assert!(read_before_giving.is_some_and(|records| (60_000..70_000).contains(&records)), "{read_before_giving:?}");
}

#[test]
fn large_records_are_read_no_faster_than_they_are_given() {
    let mut history = History::of(&[(0, unread(i64::MAX))].into(), 100_000).unwrap();
    let (raw, mut read, mut given) = (vec![0; 100_000], 0, 0);
    while given < 2_000 {
        for _ in 0..PIECE_RECORDS {
            if history.has_room() {
                read += 1;
                let entry = Entry::BadLine { line: 0, cause: "", raw: serde_bytes::Bytes::new(&raw) };
                history.take(0, Checkpoint::at(read, None), Some((Some(Id::from_number(read)), entry)));
            }
        }
        given += history.give().0.records() as i64;
        assert!(read - given < 50, "{read} read, {given} given");
    }
}
