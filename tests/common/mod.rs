//! Real `ferrymq` processes on loopback, and the means to talk to them and to break them.

#![expect(missing_docs, reason = "public only because no test program uses all of it")]

mod mesh;
mod ports;
mod relay;
mod stomp;

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

pub use self::mesh::Mesh;
pub use self::ports::free_port;
pub use self::stomp::{Client, Frame};

/// How long anything may take before a test fails. Generous, since a passing test never waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The program, to be run in `folder` with its output captured.
pub fn ferrymq(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ferrymq"));
    command.args(arguments).current_dir(folder).env_remove("FERRYMQ_LOG");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A child that is killed when it is dropped.
pub struct Process(pub Child);

#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    Process::spawn(command).finish()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().expect("the program starts"))
    }

    /// Such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn finish(mut self) -> Outcome {
        fn collect(pipe: Option<impl Read + Send + 'static>) -> thread::JoinHandle<String> {
            thread::spawn(|| pipe.map(|pipe| std::io::read_to_string(pipe).unwrap()).unwrap_or_default())
        }
        let (stdout, stderr) = (collect(self.0.stdout.take()), collect(self.0.stderr.take()));
        wait_until("the program ends", || self.0.try_wait().unwrap().is_some());
        Outcome { code: self.0.wait().unwrap().code(), stdout: stdout.join().unwrap(), stderr: stderr.join().unwrap() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Outcome {
    /// Its standard output.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Asserts that it ended with `code` and one line that holds each of `words`.
    #[track_caller]
    pub fn failed(&self, code: i32, words: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "expected {words:?} in {self:?}");
    }
}
