//! What talent-sync knows about its domain: entities, events, money and the rules, without I/O.
//!
//! Start with [`entities`], which declares each entity once. Decoding, the table's columns and
//! the outgoing payload all follow from that declaration.

pub mod aggregate;
pub mod amount;
pub mod change;
pub mod checkpoint;
pub mod chunk;
pub mod column;
mod declare;
pub mod entities;
pub mod event;
mod field;
pub mod handbook;
pub mod history;
pub mod id;
pub mod input;
pub mod json;
pub mod kind;
pub mod labels;
pub mod letter;
pub mod log;
pub mod measures;
pub mod overtaking;
pub mod revocation;
pub mod row;
pub mod text;
pub mod time;
pub mod trade;
