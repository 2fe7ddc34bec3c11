//! The commands that call Talent's API, against a stand-in on loopback.

mod faults;
mod import;
mod resync_handbook;
mod resync_project;
mod stand_in;
mod token;
