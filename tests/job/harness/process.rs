//! The binary as a child process.

use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use ureq::http::{Request, Response};

use super::eventually;

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn failed(self) -> String {
        assert!(self.status.code().is_some_and(|code| code == 1 || code == 2), "{}\n{}", self.status, self.stderr);
        self.stderr
    }
}

#[track_caller]
pub fn finish(command: Command) -> Finished {
    Job::spawn(command).wait()
}

/// A process that is killed when the test ends.
pub struct Job {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Job {
    pub fn spawn(mut command: Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_for_log_from(0, text);
    }

    /// Looks only beyond the first `earlier` bytes.
    #[track_caller]
    pub fn wait_for_log_from(&self, earlier: usize, text: &str) {
        eventually(|| {
            Some(self.log()).filter(|log| !log[earlier..].contains(text)).map_or(Ok(()), |log| Err((text, log)))
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let status =
            eventually(|| self.child.try_wait().unwrap().ok_or_else(|| format!("still running:\n{}", self.log())));
        Finished { status, stdout: std::fs::read_to_string(&self.stdout).unwrap(), stderr: self.log() }
    }

    /// Sends SIGTERM, and expects exit code 0.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::SIGTERM);
        self.wait().succeeded()
    }

    /// Where the job listens, as `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.wait_for_log("serving /metrics");
        let log = self.log();
        let serving = log.lines().find(|line| line.contains("serving /metrics")).unwrap();
        let port: String =
            serving.split("127.0.0.1:").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();
        format!("127.0.0.1:{port}")
    }

    pub fn request(&self, method: &str, path: &str, token: Option<&str>, body: &[u8]) -> Response<String> {
        let mut request = Request::builder().method(method).uri(format!("http://{}{path}", self.address()));
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
        agent.run(request.body(body).unwrap()).unwrap().map(|mut body| body.read_to_string().unwrap())
    }

    /// The status and body of a GET from the job's own listener.
    pub fn get(&self, path: &str) -> (u16, String) {
        let response = self.request("GET", path, None, b"");
        (response.status().as_u16(), response.into_body())
    }

    /// The value of one series, given with its labels.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, is_right: impl Fn(f64) -> bool) {
        eventually(|| {
            self.metric(series).filter(|value| is_right(*value)).ok_or_else(|| (series, self.metric(series)))
        });
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The job's log:\n{}", self.log());
        }
    }
}
