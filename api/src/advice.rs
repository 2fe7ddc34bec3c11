//! What each code of a dead letter means, and what an operator can do about it.

use talent_sync_model::letter::Code;

/// Why the letter opened, and what to do next. A rejection is a record that was turned away whole.
pub fn advice(id: i64, code: Code, entity_id: Option<&str>, is_rejection: bool) -> (&'static str, String) {
    let entity = entity_id.unwrap_or_default();
    let (replay, dismiss) =
        (format!("`talent-sync dead-letters replay {id}`"), format!("`talent-sync dead-letters dismiss {id}`"));
    match code {
        Code::SchemaMismatch | Code::HandbookSchemaMismatch if entity_id.is_none() => (
            "The record is not an event of any entity that can be told, so none of it was applied.",
            format!("Find out whose it was, and have it sent or imported in the right form. Then run {dismiss}."),
        ),
        Code::SchemaMismatch | Code::HandbookSchemaMismatch => (
            "The record does not fit the event's schema, so none of it was applied.",
            format!(
                "Have Talent send a corrected snapshot, or import one; that closes this, unless its version is lower.\n  \
                 After an upgrade that reads this form, run {replay}. If it does not matter, {dismiss}."
            ),
        ),
        Code::UnknownStatus => (
            "Guessing a status could put a sold flat on sale, so none of the event was applied.",
            format!(
                "Ask Talent what the status means; a valid snapshot of this version or a later one closes this.\n  \
                 After an upgrade that knows the status, run {replay}."
            ),
        ),
        Code::ParentNotFound | Code::CountryNotFound => (
            "Children name this parent, but Talent has never sent it. They keep waiting, and nothing is lost.",
            format!("Ask Talent to send {entity}, or import it. Its children then land, and this closes."),
        ),
        Code::HoldConflict => (
            "The flat may be sold twice. PIN's hold still shows, and no Sold event has gone out.",
            "Settle it with the developer now. If Talent's sale stands, release PIN's hold: the flat becomes Sold.\n  \
             If PIN's deal stands, have Talent cancel its sale. Either closes this."
                .into(),
        ),
        Code::InvalidStatusTransition => (
            "The sync never puts a sold flat back on sale by itself. The snapshot's other fields were applied.",
            format!(
                "Ask Talent whether the sale was cancelled. If it was, run {replay} to accept the newest status.\n  If not, {dismiss}."
            ),
        ),
        Code::GeoMismatch if is_rejection => (
            "The city and its own region name different countries, so none of the event was applied.",
            "Have Talent correct the city. A valid snapshot of this version or a later one closes this.".into(),
        ),
        Code::GeoMismatch => (
            "The snapshot would move its region to another country, and the region's other cities do not agree. It waits.",
            "If the region has moved, have Talent send its other cities, or archive those that it no longer has.\n  \
             If not, have Talent correct this city. Either closes this."
                .into(),
        ),
        Code::IsoConflict => (
            "Another unarchived record holds this ISO code, and keeps it. The snapshot waits.",
            "Have Talent correct one of the two, or archive the holder if Talent no longer has it.\n  \
             The snapshot applies once the code is free, and this closes."
                .into(),
        ),
        Code::TalentDuplicate => (
            "PIN has a developer of its own for this Talent id. Talent's developer and its projects wait.",
            format!(
                "Clear external_talent_id = '{entity}' on PIN's row in chessboard.developers, or delete that row.\n  The snapshot then applies, and this closes."
            ),
        ),
    }
}
