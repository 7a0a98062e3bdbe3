use std::sync::Arc;

use super::*;
use crate::base::identity::NodeName;
use crate::engine::Event;
use crate::env::real::Real;
use crate::link::samples::transfer;
use crate::mesh::wire::{FlowId, FlowKey, Frame, Target};
use crate::message::{Destination, Kind, Resend, USER_ID};
use crate::security::tests::{peer, security_state};
use crate::security::{Denial, Login, SecurityState};

const USERS: &str = "users: [{name: shop, password: x, groups: shop}, {name: boss, password: x, groups: boss}]\n";
const RULES: &str = "access:\n- {match: 'queue://open', read: '*', write: '*'}\n- {match: 'topic://open', read: '*'}\n\
                     - {match: 'queue://>', read: boss, write: boss, admin: boss}\n\
                     - {match: 'topic://>', read: boss, write: boss}";

fn guard(text: &str) -> Arc<SecurityState> {
    security_state(&Real::new(), text)
}

impl Rig {
    /// Every client has the same client id. `like` lends its connection id.
    async fn log_in(&mut self, node: usize, user: &str, like: Option<Client>) -> Result<Client, Error> {
        let principal = guard(&format!("{USERS}{RULES}")).log_in(&peer(), &Login::new(user, "x")).await.unwrap();
        let client = Client(self.clients.len());
        self.clients.push(ClientState::on(node));
        self.apply(node, Event::ClientOpened(client.key()));
        self.apply(node, Event::LoggedIn(client.key(), principal, ([127, 0, 0, 1], 1).into()));
        let connection = like.unwrap_or(client).connection();
        self.ask(client, Action::connect(connection, Some("app".into()))).map(|()| client)
    }
}

#[track_caller]
fn assert_denied(answer: Result<impl std::fmt::Debug, Error>) {
    assert!(matches!(answer, Err(Error::Denied(_))), "{answer:?}");
}

fn send(destination: &str, options: SendOptions) -> Action {
    Action::Send(Arc::new(message(destination, 1)), options)
}

#[tokio::test]
async fn every_part_of_every_request_is_checked() {
    let mut rig = Rig::single("");
    let shop = rig.log_in(A, "shop", None).await.unwrap();
    let (open, closed) =
        (|| "queue://open".parse::<Destination>().unwrap(), || "queue://closed".parse::<Destination>().unwrap());
    rig.ask(shop, send("queue://open", SendOptions::default())).unwrap();
    let both = Subscription { patterns: vec![(&open()).into(), (&closed()).into()], ..to("queue://open") };
    for action in [
        send("queue://closed", SendOptions::default()),
        send("queue://open", SendOptions { also: vec![closed()], ..SendOptions::default() }),
        Action::Manage(Management::AddProducer("p".into(), vec![open(), closed()])),
        Action::Subscribe(ConsumerId(1), Box::new(both)),
        Action::Subscribe(ConsumerId(2), Box::new(Subscription { browse: true, ..to("queue://closed") })),
        Action::Manage(Management::DeleteDestination(open())),
    ] {
        assert_denied(rig.ask(shop, action));
    }

    let transaction = Some(TransactionId(1));
    rig.ask(shop, Action::Transaction(TransactionId(1), TransactionOp::Begin)).unwrap();
    rig.ask(shop, send("queue://open", SendOptions { transaction, ..SendOptions::default() })).unwrap();
    rig.post(shop, send("queue://closed", SendOptions { transaction, unattended: true, ..SendOptions::default() }));
    assert_eq!(rig.ask(shop, Action::Transaction(TransactionId(1), TransactionOp::Commit)), Err(Error::RolledBack));
    assert_eq!((rig.destinations(A), rig.depth(A, "")), (vec!["queue://open".to_owned()], 1));
}

#[tokio::test]
async fn a_durable_subscription_is_safe_from_those_who_may_not_read_its_topic() {
    let mut rig = Rig::pair("");
    let boss = rig.log_in(A, "boss", None).await.unwrap();
    rig.subscribe(boss, durable("topic://wages"));
    rig.hang_up(boss);
    rig.send(A, message("topic://wages", 7));
    let shop = rig.log_in(B, "shop", None).await.unwrap();
    assert_denied(rig.ask(shop, Action::Manage(Management::DeleteDurable("feed".into()))));
    for topic in ["topic://open", "topic://wages"] {
        assert_denied(rig.ask(shop, Action::Subscribe(ConsumerId(1), Box::new(durable(topic)))));
    }
    assert_eq!(rig.depth(A, "subscription://"), 1);
}

#[tokio::test]
async fn a_connection_id_serves_one_user_in_the_whole_mesh() {
    let mut rig = Rig::pair("");
    let boss = rig.log_in(A, "boss", None).await.unwrap();
    assert_eq!(rig.log_in(A, "shop", Some(boss)).await, Err(Denial::Taken.into()));
    let early = rig.log_in(B, "shop", Some(boss)).await.unwrap();
    rig.ask(boss, Action::Manage(Management::CreateTemporary(boss.temporary(Kind::TempQueue)))).unwrap();
    rig.pass(SECOND);
    assert_denied(rig.ask(early, Action::Manage(Management::CreateTemporary(boss.temporary(Kind::TempQueue)))));
    rig.hang_up(early);
    assert_denied(rig.log_in(B, "shop", Some(boss)).await);

    let failed_over = rig.log_in(B, "boss", Some(boss)).await.unwrap();
    [boss, failed_over].into_iter().for_each(|client| rig.hang_up(client));
    rig.pass(SECOND);
    // A reply may still come.
    assert_denied(rig.log_in(B, "shop", Some(boss)).await);
}

#[test]
fn one_users_message_ids_do_not_make_anothers_look_like_resends() {
    let mut rig = Rig::single("");
    let client = rig.connect(A);
    for user in ["shop", "boss", "boss"] {
        let mut message = message("queue://open", 1).with(USER_ID, user);
        message.head.resend = Resend::ById;
        rig.ask(client, Action::Send(Arc::new(message), SendOptions::default())).unwrap();
    }
    assert_eq!(rig.depth(A, "queue://open"), 2);
}

#[tokio::test]
async fn a_branch_is_seen_and_decided_only_by_those_who_could_have_made_it() {
    let mut rig = Rig::single("");
    let step =
        |step| Action::Xa(XaOp::Branch(Box::new(Xid { format: 1, global: [1].into(), branch: [1].into() }), step));
    let boss = rig.log_in(A, "boss", None).await.unwrap();
    rig.ask(boss, step(BranchStep::Join(TransactionId(1)))).unwrap();
    rig.ask(boss, send("queue://wages", SendOptions { transaction: Some(TransactionId(1)), ..Default::default() }))
        .unwrap();
    rig.ask(boss, step(BranchStep::Prepare)).unwrap();
    rig.hang_up(boss);
    for (user, seen) in [("shop", 0), ("boss", 1)] {
        let client = rig.log_in(A, user, None).await.unwrap();
        rig.ask(client, Action::Xa(XaOp::ListPrepared)).unwrap();
        assert!(matches!(&rig.clients[client.0].last_reply, Some(Reply::Prepared(list)) if list.len() == seen));
        assert_eq!(rig.ask(client, step(BranchStep::Commit)).is_ok(), seen == 1);
        rig.hang_up(client);
    }
    assert_eq!(rig.depth(A, "queue://wages"), 1);
}

#[tokio::test]
async fn new_rules_and_users_reach_open_sessions_and_lose_no_message() {
    let mut rig = Rig::single("");
    let shop = rig.log_in(A, "shop", None).await.unwrap();
    rig.ask(shop, send("queue://open", SendOptions::default())).unwrap();
    let consumer = rig.subscribe(shop, to("queue://open"));
    rig.apply(A, Event::Realm(guard(&format!("{USERS}{RULES}")).realm()));
    rig.pass(100);
    assert_eq!((rig.take(consumer).len(), rig.clients[shop.0].ended_because.len()), (1, 0));

    rig.apply(A, Event::Realm(guard(&format!("{USERS}access: []")).realm()));
    assert_denied(rig.ask(shop, send("queue://open", SendOptions::default())));
    rig.apply(A, Event::Realm(guard("users: []").realm()));
    rig.pass(100);
    assert!(matches!(rig.clients[shop.0].ended_because[..], [Error::Withdrawn(_), Error::Denied(Denial::Revoked)]));
    assert_eq!(rig.read(A, to("queue://open")), [1]);
}

#[test]
fn the_receiving_end_holds_a_peer_to_its_own_filter_and_direction() {
    for (one_way, flow, named, taken) in [
        (false, "queue://open", "queue://open", 1),
        (false, "queue://wages", "queue://wages", 0),
        (false, "queue://open", "queue://wages", 0),
        (true, "queue://open", "queue://open", 0),
    ] {
        let mut rig = Rig::pair("");
        rig.relink(A, |link| (link.duplex, link.filter.exclude) = (!one_way, vec!["queue://wages".parse().unwrap()]));
        let target = Target { node: NodeName::new("a"), selector: None };
        let key = FlowKey { destination: flow.parse().unwrap(), target, loan: true, overflow_only: false };
        let Frame::Transfer(mut offer) = transfer(0, 1, 0) else { unreachable!() };
        offer.header.flows = [(FlowId(100), Some(Box::new(key)))].into();
        offer.message = Arc::new(message(named, 1));
        rig.inject(0, A, Frame::Transfer(offer));
        rig.pass(100);
        assert_eq!(rig.depth(A, "queue://"), taken, "{named} as {flow}");
    }
}
