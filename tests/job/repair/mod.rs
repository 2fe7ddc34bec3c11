//! `revoke`, `verify` and `rebuild`. Every command here is a process of its own, so each one restarts the job.

mod rebuild;
mod revoke;
