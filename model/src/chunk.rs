//! Runs of records, stored as one value each. The log, the inbox and the outbox are made of them.
//!
//! Format 1 is one zstd frame, with its checksum, of [postcard](https://postcard.jamesmunns.com)
//! values back to back.

use std::cell::RefCell;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use zstd::bulk::Compressor;

pub const FORMAT: i16 = 1;
const FULL_RECORDS: usize = 1_000;
const FULL_BYTES: usize = 1 << 20;

/// Records, encoded but not compressed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Chunk {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    records: usize,
}

/// A chunk as Postgres holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedChunk {
    pub format: i16,
    pub records: i32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Chunk {
    /// As many chunks as `records` fill.
    pub fn split<R: Serialize>(records: impl IntoIterator<Item = R>) -> impl Iterator<Item = Self> {
        let mut records = records.into_iter().fuse();
        std::iter::from_fn(move || {
            let mut chunk = Self::default();
            while !chunk.is_full()
                && let Some(record) = records.next()
            {
                chunk.push(&record);
            }
            (!chunk.is_empty()).then_some(chunk)
        })
    }

    pub fn push(&mut self, record: &impl Serialize) {
        postcard::to_io(record, &mut self.bytes).expect("a record has a postcard form");
        self.records += 1;
    }

    /// Grows by a quarter if it is nearly full, for a chunk that is kept long among thousands of others.
    pub fn make_room(&mut self) {
        const SPARE_BYTES: usize = 1 << 10;
        if self.bytes.capacity() - self.bytes.len() < SPARE_BYTES {
            self.bytes.reserve_exact((self.bytes.len() / 4).max(8 * SPARE_BYTES));
        }
    }

    pub fn append(&mut self, other: &Self) {
        self.bytes.extend_from_slice(&other.bytes);
        self.records += other.records;
    }

    /// The same records, after `first` if there is one.
    pub fn behind(mut self, first: Option<&impl Serialize>) -> Self {
        let Some(first) = first else { return self };
        self.bytes.splice(..0, postcard::to_stdvec(first).expect("a record has a postcard form"));
        Self { records: self.records + 1, ..self }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.records = 0;
    }

    pub fn records(&self) -> usize {
        self.records
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    pub fn is_full(&self) -> bool {
        self.records >= FULL_RECORDS || self.bytes.len() >= FULL_BYTES
    }

    pub fn iter<'a, R: Deserialize<'a>>(&'a self) -> impl Iterator<Item = anyhow::Result<R>> {
        let mut rest = self.bytes.as_slice();
        (0..self.records).map(move |index| {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).with_context(|| format!("record {index} is damaged"))?;
            Ok(record)
        })
    }

    pub fn seal(&self) -> SealedChunk {
        thread_local!(static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(compressor()));
        let mut bytes = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&self.bytes)).expect("any bytes compress");
        bytes.shrink_to_fit();
        SealedChunk { format: FORMAT, records: self.records as i32, bytes }
    }
}

fn compressor() -> Compressor<'static> {
    let mut compressor = Compressor::new(1).expect("1 is a zstd level");
    compressor.include_checksum(true).expect("zstd has checksums");
    compressor
}

impl SealedChunk {
    pub fn open(&self) -> anyhow::Result<Chunk> {
        ensure!(self.format == FORMAT, "the chunk has format {}, which needs a newer talent-sync", self.format);
        let size = zstd::zstd_safe::get_frame_content_size(&self.bytes).ok().flatten();
        let size = size.filter(|size| *size <= u32::MAX.into()).context("the chunk's header is damaged")?;
        let bytes = zstd::bulk::decompress(&self.bytes, size as usize).context("the chunk is damaged")?;
        Ok(Chunk { bytes, records: self.records as usize })
    }
}
