//! Times a batch's way to bytes and back, in each format.
//!
//! abomonation copies a value's memory, padding and pointers included, and reads it back in place
//! without regard to alignment. So here it sees only arrays of words, in a buffer that is checked.

use std::hint::black_box;
use std::time::Instant;

use abomonation::Abomonation;
use serde::Serialize;
use serde::de::DeserializeOwned;
use talent_sync_model::aggregate::Cell;
use talent_sync_model::amount::{Amount, Fixed, Price};
use talent_sync_model::id::Id;
use talent_sync_model::kind::{EntityRef, Kind};
use talent_sync_model::labels::{Label, Status};
use talent_sync_model::measures::Stock;
use timely::bytes::arc::BytesMut;
use timely::container::buffer::default_capacity;
use timely::dataflow::channels::ContainerBytes;
use uuid::Uuid;

use crate::traffic::Update;

const ROUNDS: usize = 15;

/// Through the very calls that timely makes on a batch.
pub fn bincode_ns<T: Serialize + DeserializeOwned + Clone>(samples: &[T]) -> f64 {
    median_ns(samples, |batch| {
        let mut bytes = vec![0; batch.length_in_bytes()];
        batch.into_bytes(&mut &mut bytes[..]);
        ContainerBytes::from_bytes(BytesMut::from(black_box(bytes)).freeze())
    })
}

#[allow(unsafe_code)]
pub fn abomonation_ns<const N: usize, T: FixedWidth<N> + Serialize + Clone>(samples: &[T]) -> f64 {
    #[repr(transparent)]
    struct Words<const N: usize>([u64; N]);
    impl<const N: usize> Abomonation for Words<N> {}

    median_ns(samples, |batch| {
        let (length, alignment) = (batch.len() * size_of::<Words<N>>(), align_of::<Words<N>>());
        let mut buffer = vec![0; length + alignment];
        let start = buffer.as_ptr().align_offset(alignment);
        let mut free = &mut buffer[start..][..length];
        // One by one, as the form of a `Vec` would hold its pointer.
        for record in batch {
            // SAFETY: an array of words has no padding, so every byte that is read is initialized.
            unsafe { abomonation::encode(&Words(record.to_words()), &mut free) }.expect("the buffer has room");
        }
        let (mut unread, mut records) = (black_box(&mut buffer[start..][..length]), Vec::with_capacity(batch.len()));
        assert!(unread.as_ptr().cast::<Words<N>>().is_aligned());
        while !unread.is_empty() {
            // SAFETY: any bytes are valid words, the start is aligned, and whole words keep it so.
            let (words, rest) = unsafe { abomonation::decode::<Words<N>>(unread) }.expect("a whole record");
            records.push(T::from_words(words.0));
            unread = rest;
        }
        records
    })
}

fn median_ns<T: Serialize + Clone>(samples: &[T], round_trip: impl Fn(&Vec<T>) -> Vec<T>) -> f64 {
    let batches: Vec<_> = samples.chunks(default_capacity::<T>()).map(<[T]>::to_vec).collect();
    let bytes = |batch: &[T]| postcard::to_stdvec(batch).expect("records serialize");
    assert!(!batches.is_empty() && batches.iter().all(|batch| bytes(&round_trip(batch)) == bytes(batch)));
    let mut rounds = [(); ROUNDS].map(|()| {
        let started = Instant::now();
        batches.iter().for_each(|batch| drop(black_box(round_trip(black_box(batch)))));
        started.elapsed()
    });
    rounds.sort();
    rounds[ROUNDS / 2].as_nanos() as f64 / samples.len() as f64
}

/// A record as `N` words. The records' own types have padding, or tags that not all bytes are valid for.
pub trait FixedWidth<const N: usize> {
    fn to_words(&self) -> [u64; N];
    fn from_words(words: [u64; N]) -> Self;
}

fn split(id: Id) -> (u64, u64) {
    Uuid::from(id).as_u64_pair()
}

fn id(high: u64, low: u64) -> Id {
    Uuid::from_u64_pair(high, low).into()
}

impl FixedWidth<5> for Update<(EntityRef, ())> {
    fn to_words(&self) -> [u64; 5] {
        let ((parent, ()), step, diff) = *self;
        let (high, low) = split(parent.id);
        [parent.kind as u64, high, low, step, diff as u64]
    }

    fn from_words([kind, high, low, step, diff]: [u64; 5]) -> Self {
        ((EntityRef { kind: Kind::ALL[kind as usize], id: id(high, low) }, ()), step, diff as isize)
    }
}

impl FixedWidth<7> for Update<(EntityRef, Id)> {
    fn to_words(&self) -> [u64; 7] {
        let ((parent, child), step, diff) = *self;
        let ([a, b, c, d, e], (high, low)) = (((parent, ()), step, diff).to_words(), split(child));
        [a, b, c, d, e, high, low]
    }

    fn from_words([parent @ .., high, low]: [u64; 7]) -> Self {
        let ((parent, ()), step, diff) = Update::<(EntityRef, ())>::from_words(parent);
        ((parent, id(high, low)), step, diff)
    }
}

impl FixedWidth<5> for Update<(Id, Amount)> {
    fn to_words(&self) -> [u64; 5] {
        let ((project, amount), step, diff) = *self;
        let (high, low) = split(project);
        [high, low, amount.0, step, diff as u64]
    }

    fn from_words([high, low, amount, step, diff]: [u64; 5]) -> Self {
        ((id(high, low), Fixed(amount)), step, diff as isize)
    }
}

impl FixedWidth<10> for Update<(Cell, Stock)> {
    fn to_words(&self) -> [u64; 10] {
        let ((cell, Stock { status, price, area }), step, diff) = *self;
        let ((a, b), (c, d)) = (split(cell.project_id), split(cell.building_id));
        let (rooms, price) =
            (cell.rooms.map_or(0, |rooms| rooms as u64 + 1), price.map_or(0, |price| price.amount().0));
        [a, b, c, d, rooms, status as u64, price, area.map_or(0, |area| area.0 + 1), step, diff as u64]
    }

    fn from_words([a, b, c, d, rooms, status, price, area, step, diff]: [u64; 10]) -> Self {
        let cell =
            Cell { project_id: id(a, b), building_id: id(c, d), rooms: rooms.checked_sub(1).map(|rooms| rooms as i32) };
        let (status, price) = (Status::ALL[status as usize], Price::new(Fixed(price)));
        ((cell, Stock { status, price, area: area.checked_sub(1).map(Fixed) }), step, diff as isize)
    }
}
