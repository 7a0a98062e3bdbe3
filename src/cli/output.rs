//! Text for people: tables, lists and command lines to paste.

use std::fmt::Display;
use std::io::{self, Write};

use super::Failure;
use crate::printable::Printable;
pub(super) use crate::printable::shell_word;

/// One long cell overflows its column, rather than pushing every row apart.
const MAX_COLUMN_WIDTH: usize = 48;

/// Lines of text, with control characters escaped.
#[derive(Default)]
pub(super) struct Report(String);

impl Report {
    pub(super) fn line(&mut self, line: impl Display) {
        self.0 += Printable(line).to_string().trim_end();
        self.0.push('\n');
    }

    /// Adds nothing if there are no items.
    pub(super) fn list(&mut self, title: &str, items: impl IntoIterator<Item = String>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.line("");
                self.line(title);
            }
            self.line(format_args!("  {item}"));
        }
    }

    /// Adds nothing if there are no rows, and leaves out a column that is empty in all of them.
    pub(super) fn table<const N: usize>(
        &mut self,
        title: &str,
        head: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
        let columns: Vec<_> = (0..N)
            .filter(|&column| rows[1..].iter().any(|row| !row[column].is_empty()))
            .map(|column| (column, rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)))
            .collect();
        let render = |row: &[String; N]| {
            let cell = |&(column, width): &(usize, usize)| {
                let text = if row[column].is_empty() { "-" } else { &row[column] };
                format!("{text:0$}", width.min(MAX_COLUMN_WIDTH))
            };
            joined(columns.iter().map(cell), "  ")
        };
        if !columns.is_empty() {
            self.list(title, rows.iter().map(render));
        }
    }
}

/// A reader that has seen enough, as `head` has, is no failure.
pub(super) fn print(report: &Report) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(report.0.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// One line on standard error. `eprintln!` would panic if that were closed.
pub(super) fn complain(cause: impl Display) {
    let _ = writeln!(io::stderr(), "ferrymq: {}", Printable(cause));
}

pub(super) fn joined(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
