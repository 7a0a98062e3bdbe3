//! Turns a job, as ActiveMQ's scheduler lists it, into the message that schedules the rest of it on a node.

use smol_str::SmolStr;

use super::super::codec::commands::{Message, MessageFields, MessageId};
use super::super::codec::{Malformed, values};
use crate::message::{JOB_ID, Value};

const DELAY: &str = "AMQ_SCHEDULED_DELAY";
const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
const CRON: &str = "AMQ_SCHEDULED_CRON";

/// A job that is due within this many milliseconds may fire on the broker before it is removed there, and is flagged.
const SOON: i64 = 60_000;

/// The arrival number of every moved job. With the job's id, it lets the node drop a second copy after a restart.
const ARRIVAL: i64 = 1;

/// The job's id. `None` if the message is no job.
pub(super) fn id_of(listed: &Message) -> Result<Option<SmolStr>, Malformed> {
    let properties = listed.fields.properties.as_deref().map(values::read_map).transpose()?.unwrap_or_default();
    Ok(properties.into_iter().find(|(name, _)| name == JOB_ID).map(|(_, id)| id.to_string().into()))
}

/// The delay to the next firing and the repeats after it, for a job that was sent `age` milliseconds ago.
fn remaining(age: i64, delay: i64, period: i64, repeat: i64) -> (i64, i64) {
    let overdue = age.saturating_sub(delay);
    let fired = if overdue < 0 || period <= 0 { 0 } else { overdue / period + 1 };
    // The broker still lists the job, so its last firing has yet to come.
    let fired = if repeat < 0 { fired } else { fired.min(repeat) };
    (fired.saturating_mul(period).saturating_sub(overdue).max(0), if repeat < 0 { repeat } else { repeat - fired })
}

/// The list does not say when a job is due, so that is worked out from its timestamp. `None` if it has none. The list
/// also hides its `JMSType` and whether it is persistent, so it becomes persistent.
pub(super) fn rescheduled(
    Message { kind, fields }: Message,
    id: &SmolStr,
    now: i64,
) -> Result<Option<Message>, Malformed> {
    let mut properties = values::read_map(fields.properties.as_deref().unwrap_or_default())?;
    let find = |wanted: &str| properties.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.to_string());
    let [delay, period, repeat] =
        [DELAY, PERIOD, REPEAT].map(|name| find(name).and_then(|it| it.parse().ok()).unwrap_or(0));
    let (mut next, mut expiration) = (0, fields.expiration);
    if find(CRON).is_none_or(|line| line.is_empty()) {
        if fields.timestamp <= 0 {
            return Ok(None);
        }
        let repeats;
        (next, repeats) = remaining(now.saturating_sub(fields.timestamp), delay, period, repeat);
        properties.retain(|(name, _)| name != DELAY && name != REPEAT);
        properties.extend([(DELAY.into(), Value::Long(next)), (REPEAT.into(), Value::Long(repeats))]);
    }
    properties.retain(|(name, _)| name != JOB_ID);
    // A job's lifetime starts when it is due, so only its length matters.
    if expiration > 0 && fields.timestamp > 0 {
        expiration = now.saturating_add(expiration - fields.timestamp);
    }
    let fields = MessageFields {
        id: Some(MessageId { text_view: Some(id.clone()), ..fields.id.unwrap_or_default() }),
        destination: fields.original_destination,
        original_destination: None,
        properties: Some(values::write_map(&properties)),
        persistent: true,
        jms_type: None,
        timestamp: now,
        expiration,
        received_by_bridge: true,
        broker_in_time: ARRIVAL,
        redeliveries: (next < SOON).into(),
        ..fields
    };
    Ok(Some(Message { kind, fields }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_keeps_its_due_times() {
        for (age, period, repeat, left) in [
            (30, 0, 0, (70, 0)),
            (130, 0, 0, (0, 0)),
            (30, 50, 3, (70, 3)),
            (160, 50, 3, (40, 1)),
            (900, 50, 3, (0, 0)),
            (910, 50, -1, (40, -1)),
        ] {
            assert_eq!(remaining(age, 100, period, repeat), left, "at {age}");
        }
    }
}
