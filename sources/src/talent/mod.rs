//! Talent's HTTP API: its paged lists, objects by id, and the request to re-emit the handbook.

mod client;
mod listing;
mod page;
mod retry;

pub use self::client::{Access, Client};
pub use self::listing::{Bookmark, Listing, Place};
pub use self::page::{Page, entries};
pub use self::retry::Patience;
