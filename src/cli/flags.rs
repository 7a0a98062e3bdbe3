//! The flags and values that several commands share. The comments here are the text of `--help`.

use clap::{Args, ValueEnum, value_parser};

pub(super) const DEFAULT_URL: &str = "tcp://127.0.0.1:61616";

#[derive(Args)]
pub(super) struct Serving {
    /// What to log on standard error [default: $FERRYMQ_LOG, or info]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    pub(super) log_level: Option<LogLevel>,
    /// How to write the log [default: $FERRYMQ_LOG_FORMAT, or text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub(super) log_format: Option<LogFormat>,
    /// Threads for connections and the broker [default: half the cores, from 1 to 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub(super) threads: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogLevel {
    Off,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

pub(super) fn count(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a whole number, at least 1")
}
