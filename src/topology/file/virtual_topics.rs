//! The `virtual` of a rule.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::message::{Destination, Kind, Pattern, USUAL_PREFIX, VirtualNaming};
use crate::yaml::{Error, Spanned};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct VirtualEntry {
    /// What stands before a topic's name in the name of its queue. `*` is the group. The default is `Consumer.*.`.
    prefix: Option<Spanned<String>>,
    /// What stands after it.
    postfix: Option<Spanned<String>>,
    /// A queue gets only the messages that one of its present consumers selects.
    #[serde(default)]
    selector_aware: bool,
}

impl VirtualEntry {
    pub(super) fn resolve(entry: &Spanned<Self>, topics: &Pattern) -> Result<VirtualNaming, Error> {
        let Self { prefix, postfix, selector_aware } = &entry.value;
        if topics.kind() != Kind::Topic {
            return Err(entry.error(format_args!("`virtual` is for topics, and `{topics}` is not one")));
        }
        let is_prefix = |text: &str| text.ends_with('.') && Pattern::new(Kind::Queue, text).is_ok();
        if let Some(prefix) = prefix.as_ref().filter(|prefix| !is_prefix(&prefix.value)) {
            return Err(prefix.error("`prefix` is the start of a queue's name up to a dot, as in `Sub.*.`"));
        }
        let is_postfix = |text: &str| text.starts_with('.') && Destination::new(Kind::Queue, text).is_ok();
        if let Some(postfix) = postfix.as_ref().filter(|postfix| !is_postfix(&postfix.value)) {
            return Err(postfix.error("`postfix` is the end of a queue's name from a dot on, with no wildcard"));
        }
        Ok(VirtualNaming {
            topics: topics.clone(),
            prefix: prefix.as_ref().map_or(USUAL_PREFIX, |prefix| &prefix.value).into(),
            postfix: postfix.as_ref().map_or("", |postfix| &postfix.value).into(),
            selector_aware: *selector_aware,
        })
    }
}
