//! The `ferrymq` command line.

/// Runs the command line on this process's arguments.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
