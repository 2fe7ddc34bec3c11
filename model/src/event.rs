//! Talent's events: bytes in, a snapshot or a named reason out.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::entities::{Body, City};
use crate::field::Fields;
use crate::id::{Id, Version};
use crate::json::{BYTE_ORDER_MARK, Fault, Misfit, Object};
use crate::kind::{EntityRef, Kind};
use crate::text::Text;
use crate::time::Timestamp;

pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// A parent that moves repeats its `correlationId` in a message for each descendant.
const MAX_CORRELATION_BYTES: usize = 1_024;
/// Each project there gets a copy.
const MAX_PLACE_NAME_BYTES: usize = 1_024;

/// What an outgoing event says about the change behind it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    pub occurred_at: Timestamp,
    pub correlation_id: Option<Text>,
}

/// The whole state of one entity at one version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: Id,
    pub version: Version,
    pub event_id: Id,
    pub cause: Cause,
    pub body: Body,
}

impl Snapshot {
    pub fn entity(&self) -> EntityRef {
        EntityRef { kind: self.body.kind(), id: self.id }
    }

    /// Whether both give a row the same fields. An object's status and price are not among those.
    pub fn shows_as(&self, other: &Self) -> bool {
        let is_object = self.body.kind() == Kind::PropertyObject;
        (self.version, self.cause.occurred_at) == (other.version, other.cause.occurred_at)
            && if is_object { self.body.has_plain_fields_of(&other.body) } else { self.body == other.body }
    }
}

/// Something that was mended on the way in.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Warning {
    UnknownEnum { name: Cow<'static, str>, value: String, fallback: Cow<'static, str> },
    DroppedNul { text: String },
}

impl Warning {
    /// Stands for the values beyond those that are counted one by one.
    pub const OTHER: &str = "(other)";
}

/// Whose event a value is, as far as it can be read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub event_id: Option<Id>,
    pub correlation_id: Option<Text>,
    pub entity_id: Option<Id>,
    pub version: Option<Version>,
}

/// Decodes one Kafka value. `warnings` gains nothing from an event that does not fit.
pub fn decode(kind: Kind, value: &[u8], warnings: &mut Vec<Warning>) -> Result<Snapshot, Misfit> {
    let earlier_warnings = warnings.len();
    read_snapshot(kind, value, warnings).inspect_err(|_| warnings.truncate(earlier_warnings))
}

fn read_snapshot(kind: Kind, value: &[u8], warnings: &mut Vec<Warning>) -> Result<Snapshot, Misfit> {
    if value.len() > MAX_VALUE_BYTES {
        return Err(Misfit::new(format!("{} bytes, over the limit of 1 MiB", value.len())));
    }
    let (mut envelope, mut payload) = (Object::default(), Object::default());
    envelope.read(text_of(value)?, Some(&mut payload))?;

    let mut fields = Fields::new(&envelope, warnings);
    let contract_version = kind.domain().contract_version();
    if let Some(found) = fields.get::<Option<i64>>("contractVersion")?.filter(|found| *found != contract_version) {
        return Err(Misfit::expected(&contract_version.to_string(), &found.to_string()).within("contractVersion"));
    }
    let event_id = fields.get("eventId")?;
    let cause = Cause { occurred_at: fields.get("occurredAt")?, correlation_id: correlation_id(&mut fields)? };
    if envelope.value("payload")?.is_none() {
        return Err(Misfit::new("required, but absent").within("payload"));
    }

    let mut fields = Fields::new(&payload, warnings);
    let read_payload = || {
        let (id, version, body) = (fields.id(kind)?, fields.get("version")?, Body::decode(kind, &mut fields)?);
        check_record(&body).map(|()| Snapshot { id, version, event_id, cause, body })
    };
    read_payload().map_err(|misfit: Misfit| misfit.within("payload"))
}

fn check_record(body: &Body) -> Result<(), Misfit> {
    let copied = match body {
        Body::Country(country) => [Some(("name", &country.name)), None],
        Body::City(city) => {
            [Some(("name", &city.name)), city.region.as_ref().map(|region| ("region.name", &region.name))]
        }
        Body::Currency(currency) => [Some(("isoCode", &currency.iso_code)), None],
        _ => return Ok(()),
    };
    if let Some((field, text)) = copied.into_iter().flatten().find(|(_, text)| text.len() > MAX_PLACE_NAME_BYTES) {
        return Err(
            Misfit::new(format!("{} bytes, over the limit of {MAX_PLACE_NAME_BYTES}", text.len())).within(field)
        );
    }
    match body {
        Body::City(City { country_id, region: Some(region), .. }) if region.country_id != *country_id => {
            let cause =
                format!("the region is in country {}, but its city is in country {country_id}", region.country_id);
            Err(Misfit { fault: Fault::Geography, ..Misfit::new(cause).within("region.countryId") })
        }
        _ => Ok(()),
    }
}

fn correlation_id(envelope: &mut Fields) -> Result<Option<Text>, Misfit> {
    let cut = |id: Text| {
        if id.len() > MAX_CORRELATION_BYTES { id[..id.floor_char_boundary(MAX_CORRELATION_BYTES)].into() } else { id }
    };
    Ok(envelope.get::<Option<Text>>("correlationId")?.map(cut))
}

/// Reads what it can of any value, valid or not.
pub fn identify(kind: Kind, value: &[u8]) -> Identity {
    let text = String::from_utf8_lossy(value);
    let (mut envelope, mut payload) = (Object::default(), Object::default());
    // Whatever precedes a syntax error is still worth having.
    let _ = envelope.read(&text[text.find('{').unwrap_or(0)..], Some(&mut payload));
    let warnings = &mut Vec::new();
    Identity {
        event_id: Fields::new(&envelope, warnings).get("eventId").ok(),
        correlation_id: correlation_id(&mut Fields::new(&envelope, warnings)).unwrap_or_default(),
        entity_id: Fields::new(&payload, warnings).id(kind).ok(),
        version: Fields::new(&payload, warnings).get("version").ok(),
    }
}

/// A value as text, without its byte-order mark.
pub fn text_of(value: &[u8]) -> Result<&str, Misfit> {
    match value {
        [] => Err(Misfit::new("empty; expected a JSON object, or null for a tombstone")),
        [0, _, _, _, _, ..] => Err(Misfit::new(
            "starts with a zero byte, as a schema registry's five-byte header does; expected plain JSON",
        )),
        _ => str::from_utf8(value.strip_prefix(BYTE_ORDER_MARK).unwrap_or(value))
            .map_err(|error| Misfit::new(format!("not UTF-8: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    /// With its `Arc`'s two counts. The allocator's next size is 320, and every entity holds one.
    #[test]
    fn a_snapshot_fits_an_allocation_of_256_bytes() {
        assert!(size_of::<super::Snapshot>() + 2 * size_of::<usize>() <= 256);
    }
}
