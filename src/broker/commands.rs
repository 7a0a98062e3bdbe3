//! A session from its beginning to its end, and the commands in between.

use std::mem;

use smol_str::SmolStr;

use super::Broker;
use super::admission::{Parked, Work};
use super::api::{Action, Command, Output, Refusal, SessionId, Tag, Token};
use super::demand::{Elsewhere, Round};
use super::routing::Outgoing;
use super::session::{Phase, Session};

/// What is left of a command once it has been looked at.
enum Step {
    Done,
    /// Done, but confirmed only once the mesh knows.
    Announce,
    Admit(Work),
    Leave,
}

impl Broker {
    pub(crate) fn begin_session(&mut self, id: SessionId) {
        self.sessions.insert(id, Session::default());
    }

    pub(crate) fn end_session(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get(&id) else { return };
        if matches!(session.phase, Phase::Open) {
            self.leave(id);
        }
        let mut session = self.sessions.remove(&id).expect("it was just found");
        while let Some(unflushed) = session.pop_flushed(Tag(u64::MAX)) {
            unflushed.lease.into_iter().for_each(|lease| self.give_back(lease));
        }
        for parked in session.stalled {
            match parked.work {
                Work::Commit(transaction) => self.roll_back(id, transaction),
                Work::Send(_) => self.dropped += 1,
            }
        }
        if session.parked > 0 {
            self.orphan_parked(id);
        }
    }

    fn leave(&mut self, id: SessionId) {
        for consumer in self.sessions[&id].consumers.keys().copied().collect::<Vec<_>>() {
            self.unsubscribe(id, consumer);
        }
        for transaction in mem::take(&mut self.session(id).transactions).into_values() {
            self.roll_back(id, transaction);
        }
        let connection = self.session(id).connection.clone();
        if !connection.is_empty() {
            self.end_temporaries(&connection);
            self.advise_of_connection(id, false);
        }
        if let Some(client_id) = self.session(id).client_id.take() {
            self.client_ids.remove(&client_id);
        }
    }

    pub(crate) fn execute(&mut self, id: SessionId, commands: Vec<Command>, elsewhere: &mut impl Elsewhere) {
        for command in commands {
            let Some(session) = self.sessions.get(&id) else { return };
            if !matches!(session.phase, Phase::Open)
                && !matches!(command.action, Action::Flushed(_) | Action::Withheld(_))
            {
                continue;
            }
            let (charge, Command { action, confirm }) = (command.cost(), command);
            match self.perform(id, action, elsewhere) {
                Ok(Step::Admit(work)) => {
                    self.submit(Parked { session: id, work, confirm, charge, since: self.now.moment }, elsewhere)
                }
                Ok(Step::Leave) => self.session(id).phase = Phase::Leaving(confirm),
                Ok(Step::Announce) if confirm.is_some() => {
                    let round = self.adverts.await_round();
                    self.answer(id, Ok(()), confirm, Some(round), charge);
                }
                done => self.answer(id, done.map(drop), confirm, None, charge),
            }
        }
        self.attend(id);
    }

    fn perform(&mut self, id: SessionId, action: Action, elsewhere: &mut impl Elsewhere) -> Result<Step, Refusal> {
        match action {
            Action::Send(message, options) => {
                let head = &message.head;
                let named = head.extras.iter().flat_map(|extras| &extras.reply_to).chain([&head.destination]);
                for name in named.filter(|name| name.kind().is_temporary()) {
                    self.own_temporary(id, name)?;
                }
                let send = Outgoing { message, also: options.also };
                match options.transaction {
                    Some(transaction) => self.stage_send(id, transaction, send)?,
                    None => return Ok(Step::Admit(Work::Send(send))),
                }
            }
            Action::Settle(settlement) => self.settle(id, &settlement)?,
            Action::Flushed(through) => self.flushed(id, through),
            Action::Withheld(tag) => self.take_back(id, tag),
            Action::Connect { connection, client_id } => self.connect(id, connection, client_id)?,
            Action::Subscribe(consumer, subscription) => {
                let announce = subscription.must_be_announced();
                self.subscribe(id, consumer, *subscription, elsewhere)?;
                return Ok(if announce { Step::Announce } else { Step::Done });
            }
            Action::Unsubscribe(consumer) => self.unsubscribe(id, consumer),
            Action::RemoveDurable(name, consumer) => {
                consumer.into_iter().for_each(|consumer| self.unsubscribe(id, consumer));
                self.remove_durable(id, &name)?;
                return Ok(Step::Announce);
            }
            Action::Begin(transaction) => self.begin(id, transaction)?,
            Action::Commit(transaction) => {
                return Ok(Step::Admit(Work::Commit(self.take_transaction(id, transaction)?)));
            }
            Action::Rollback(transaction) => {
                let transaction = self.take_transaction(id, transaction)?;
                self.roll_back(id, transaction);
            }
            Action::Disconnect => {
                self.leave(id);
                return Ok(Step::Leave);
            }
        }
        Ok(Step::Done)
    }

    fn connect(&mut self, id: SessionId, connection: SmolStr, client_id: Option<SmolStr>) -> Result<(), Refusal> {
        if let Some(client_id) = &client_id
            && !self.client_ids.insert(client_id.clone())
        {
            return Err(Refusal::ClientIdInUse(client_id.clone()));
        }
        let session = self.session(id);
        (session.connection, session.client_id) = (connection, client_id);
        self.advise_of_connection(id, true);
        Ok(())
    }

    /// Answers a command, unless its session has ended, and frees what it took of the command window.
    pub(super) fn answer(
        &mut self,
        id: SessionId,
        result: Result<(), Refusal>,
        confirm: Option<Token>,
        round: Option<Round>,
        charge: u64,
    ) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let ledger = &mut self.queues.ledger;
        match result {
            Ok(()) => session.confirm(confirm, round, ledger),
            Err(refusal) => session.answer(Output::Refused(confirm, refusal), ledger.hurry(session.written), None),
        }
        session.owe(charge);
    }

    /// Follows up on whatever was just done for a session.
    pub(super) fn attend(&mut self, id: SessionId) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        if session.is_drained()
            && let Phase::Leaving(confirm) = &mut session.phase
        {
            let confirm = confirm.take();
            session.confirm(confirm, None, &mut self.queues.ledger);
            session.answer(Output::Closed, self.queues.ledger.hurry(session.written), None);
            session.phase = Phase::Left;
        }
        session.list(id, &mut self.speaking);
    }
}
