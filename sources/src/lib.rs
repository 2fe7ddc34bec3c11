//! Where the dataflow's inputs come from.
//!
//! Every source gives chunks of log entries, and [`decode`] alone turns entries into inputs. What
//! the dataflow sees is therefore exactly what the log holds. [`stored`] is the exception: at a
//! start it loads the state that the log has already led to.

pub mod checkpoints;
pub mod command;
pub mod decode;
pub mod file;
pub mod gap;
pub mod generate;
mod history;
pub mod inbox;
pub mod intake;
pub mod log;
pub mod reader;
pub mod stored;
pub mod survey;
pub mod talent;
