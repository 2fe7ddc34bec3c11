//! The `talent-sync` binary: settings, commands, and the loop that joins sources, dataflow and sinks.

mod cluster;
mod commands;
mod job;
mod replay;
mod settings;
mod terminal;
mod threads;

use std::io::ErrorKind::BrokenPipe;

use clap::Parser;

use crate::commands::Command;
use crate::settings::Settings;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Replicates Talent's catalogue of flats from Kafka into Postgres and PIN's topics.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    settings: Settings,
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    // By default freed memory stays for seconds, in which a first load frees a tenth of its peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    let Cli { command, settings } = Cli::parse();
    terminal::start_logging(settings.log_format, settings.log.as_deref().unwrap_or(command.default_log_level()));
    job::crew::hush_network_panics();
    let log_format = settings.log_format;
    let exit_code = match Box::pin(command.run(settings)).await {
        Ok(()) => 0,
        // The reader of our output, such as `head`, has seen enough.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == BrokenPipe) => 0,
        Err(error) => {
            terminal::report_failure(log_format, &error);
            1
        }
    };
    // Shutting the runtime down first would make the threads that still use it panic.
    std::process::exit(exit_code);
}
