//! Where things lie in a node's journals.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct JournalId(pub(super) u32);

/// The journal that every batch is committed in. The others, the side journals, hold only messages.
pub(super) const MAIN: JournalId = JournalId(0);

/// A journal's segments are numbered from here.
pub(super) const FIRST_SEGMENT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SegmentId {
    pub(super) journal: JournalId,
    pub(super) number: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Address {
    pub(super) segment: SegmentId,
    pub(super) offset: u64,
}

/// Where a record lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) address: Address,
    pub(super) length: u32,
}

impl JournalId {
    pub(super) fn segment(self, number: u32) -> SegmentId {
        SegmentId { journal: self, number }
    }

    pub(super) fn start(self) -> Address {
        self.segment(FIRST_SEGMENT).at(0)
    }
}

impl SegmentId {
    pub(super) fn at(self, offset: u64) -> Address {
        Address { segment: self, offset }
    }
}

impl Extent {
    pub(super) fn segment(self) -> SegmentId {
        self.address.segment
    }

    pub(super) fn end(self) -> Address {
        self.segment().at(self.address.offset.saturating_add(self.length.into()))
    }
}
