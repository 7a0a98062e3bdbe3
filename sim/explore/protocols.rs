//! Makes some of a scenario's clients speak OpenWire, in the ways that a Java client can.

use super::dice::Dice;
use crate::sim::scenario::{Consumer, Producer, Protocol, ResendMark, Scenario};

pub(super) fn draw(dice: &mut Dice, scenario: &mut Scenario) {
    let percent = *dice.pick(&[0, 50, 100]);
    for producer in &mut scenario.producers {
        if dice.chance(percent) {
            sending(dice, producer);
        }
    }
    for consumer in &mut scenario.consumers {
        if dice.chance(percent) && consumer.refuse.is_none() {
            consuming(dice, consumer);
        }
    }
}

fn sending(dice: &mut Dice, producer: &mut Producer) {
    let resends_by_id = producer.resend.take_if(|resend| resend.by == ResendMark::Id).is_some();
    let may_fail_over = producer.schedule.is_none() && producer.reply_to.is_none();
    let fails_over = resends_by_id || (may_fail_over && dice.chance(50));
    producer.protocol = if fails_over { Protocol::Failover } else { Protocol::Openwire };
    if let Some(transaction) = &mut producer.transaction {
        transaction.xa = dice.chance(60);
    }
}

fn consuming(dice: &mut Dice, consumer: &mut Consumer) {
    consumer.protocol = if !consumer.no_local && dice.chance(50) { Protocol::Failover } else { Protocol::Openwire };
    if consumer.browse {
        return;
    }
    match &mut consumer.transaction {
        Some(transaction) => transaction.xa = dice.chance(60),
        None => consumer.batch = dice.chance(35).then(|| dice.number(2..=12) as u32),
    }
    if dice.chance(20) {
        consumer.prefetch = 0;
    }
}
