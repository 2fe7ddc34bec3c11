//! A Postgres for one demo, in a temporary folder that only its owner can reach.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};
use tempfile::TempDir;

pub struct PrivatePostgres {
    folder: TempDir,
    programs: PathBuf,
    /// Postgres refuses to run as root.
    run_as: Option<User>,
}

impl PrivatePostgres {
    pub fn start() -> Result<Self> {
        let programs = find_programs().context(
            "the demo needs a PostgreSQL server installed (on Debian or Ubuntu: apt-get install postgresql), or --database-url",
        )?;
        let folder = tempfile::Builder::new().prefix("talent-sync-demo-").tempdir()?;
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let mut run_as = None;
        if Uid::effective().is_root() {
            let user =
                User::from_name("postgres")?.or(User::from_name("nobody")?).context("no user to run Postgres as")?;
            std::os::unix::fs::chown(&folder, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
            run_as = Some(user);
        }
        let postgres = Self { folder, programs, run_as };
        postgres.run(
            "initdb",
            &["-D", "data", "-U", "demo", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"],
        )?;
        let options = format!("-p 5432 -c listen_addresses='' -k '{}'", postgres.folder.path().display());
        postgres.run("pg_ctl", &["start", "-w", "-D", "data", "-l", "log", "-o", &options])?;
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        format!("host='{}' user=demo dbname=postgres", self.folder.path().display())
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<()> {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).current_dir(&self.folder).stdin(Stdio::null());
        // Out of reach of Ctrl-C, which the demo handles by stopping the server properly.
        command.process_group(0);
        if let Some(user) = &self.run_as {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        let output =
            command.output().with_context(|| format!("cannot run {program} from {}", self.programs.display()))?;
        let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        ensure!(output.status.success(), "{program} failed: {}{log}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

impl Drop for PrivatePostgres {
    fn drop(&mut self) {
        // It fails only if the server never started.
        _ = self.run("pg_ctl", &["stop", "-w", "-D", "data", "-m", "immediate"]);
    }
}

/// Debian keeps the server's programs off PATH, in a folder for each version.
fn find_programs() -> Option<PathBuf> {
    let on_path = which::which("initdb").ok().and_then(|initdb| Some(initdb.canonicalize().ok()?.parent()?.to_owned()));
    on_path.or_else(|| {
        let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        versions.map(|version| version.path().join("bin")).filter(|programs| programs.join("initdb").exists()).max()
    })
}
