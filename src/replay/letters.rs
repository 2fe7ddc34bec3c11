//! Brings the dead letters of undecodable records in line with this program's decoder.

use std::pin::pin;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use talent_sync_clients::postgres::{Session, sealed_chunk};
use talent_sync_model::chunk::Chunk;
use talent_sync_model::event::decode;
use talent_sync_model::input::Position;
use talent_sync_model::kind::Kind;
use talent_sync_model::letter::{LetterAction, LetterChange, NewLetter};
use talent_sync_model::log::Entry;
use talent_sync_sinks::epoch::Epoch;

use super::Derived;

/// Adds the closings and openings to `epoch`. A new letter takes its bytes from the epoch's log, so
/// its record is logged once more.
pub async fn reconcile(session: &Session, derived: &Derived, epoch: &mut Epoch) -> Result<()> {
    let open = "SELECT id, topic, raw FROM sync.dead_letters
                WHERE state = 'Open' AND fingerprint IS NOT NULL AND topic IS NOT NULL AND raw IS NOT NULL";
    let mut rows = pin!(session.client.query_raw(open, [0_i32; 0]).await?);
    while let Some(row) = rows.try_next().await? {
        if Kind::of_topic(row.get(1)).is_some_and(|kind| decode(kind, row.get(2), &mut Vec::new()).is_ok()) {
            epoch
                .letters
                .push(LetterChange { position: None, action: LetterAction::Replayed { letter_id: row.get(0) } });
        }
    }

    let is_superseded = |letter: &NewLetter| {
        let row = letter.entity().and_then(|entity| derived.rows.get(&entity));
        row.zip(letter.identity.version).is_some_and(|(row, version)| version < row.snapshot.version)
    };
    let standing = derived.misfits.iter().filter(|(_, (.., letter))| !is_superseded(letter));
    let fingerprints: Vec<_> = standing.map(|(fingerprint, _)| fingerprint).collect();
    let unknown = "SELECT print FROM unnest($1::bytea[]) print
                   WHERE NOT EXISTS (SELECT FROM sync.dead_letters WHERE fingerprint = sha256(print))";
    let unknown = session.query(unknown, &[&fingerprints]).await?;
    let mut misfits: Vec<_> = unknown.iter().map(|row| &derived.misfits[row.get::<_, &[u8]>(0)]).collect();
    misfits.sort_by_key(|(number, position, _)| (*number, *position));
    for misfits in misfits.chunk_by(|one, next| (one.0, one.1.chunk) == (next.0, next.1.chunk)) {
        let select = "SELECT * FROM sync.log WHERE epoch = $1 AND chunk = $2";
        let logged = session.query_one(select, &[&misfits[0].0, &(misfits[0].1.chunk as i32)]).await?;
        let logged = sealed_chunk(&logged).open()?;
        let entries: Vec<Entry> = logged.iter().collect::<Result<_>>()?;
        let (mut copies, chunk) = (Chunk::default(), epoch.log.len() as u32);
        for (entry, (_, position, letter)) in (0..).zip(misfits) {
            copies.push(entries.get(position.entry as usize).context("the log has changed under the replay")?);
            let action = LetterAction::Open(Box::new(letter.clone()));
            epoch.letters.push(LetterChange { position: Some(Position { chunk, entry }), action });
        }
        epoch.log.insert(chunk, copies.seal());
    }
    Ok(())
}
