//! `ferrymq store schema`: an SQL store's tables, for a node that may not make them itself.

use super::Subject;
use crate::cli::Failure;
use crate::cli::output::{self, Report};
use crate::store;
use crate::topology::StoreSettings;

pub(super) fn schema(subject: &Subject) -> Result<(), Failure> {
    let StoreSettings::Sql(settings) = &subject.settings else {
        return Err(Failure::usage(format_args!("node {} has no `sql` store", subject.node)));
    };
    let mut report = Report::default();
    store::sql_schema(settings)?.lines().for_each(|line| report.line(line));
    output::print(&report)
}
