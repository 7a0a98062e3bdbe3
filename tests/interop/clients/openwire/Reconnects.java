import javax.jms.*;

/** A `failover:` client, caught at the awkward moments. */
public class Reconnects extends Case {
    public void aBreakBeforeACommitOrItsAnswerLeavesEachResultOnce() throws Exception {
        for (boolean committed : new boolean[] {false, true}) {
            app().send(queue, numbers(10));
            Cable cable = cable();
            App worker = appAt(failover(cable.url()) + "&" + REDELIVER_AT_ONCE, TRANSACTED), observer = app();
            MessageConsumer input = worker.consumer(queue);
            Message first = next(input);
            worker.send(queue(".out"), body(first));
            if (committed) {
                cable.loseReplies();
            } else {
                cable.snap();
                roundTrip(worker);
            }
            var commit = inBackground(() -> refused(TransactionRolledBackException.class, worker::commit));
            if (committed) {
                eventually("it is committed", () -> !browse(observer.session.createBrowser(queue(".out"))).isEmpty());
                cable.snap();
            }
            commit.get();

            for (int left = committed ? 9 : 10; left > 0; left--) {
                Message message = next(input);
                equal(left == 10, message.getJMSMessageID().equals(first.getJMSMessageID()));
                worker.send(queue(".out"), body(message)).commit();
            }
            worker.close();
            expectQueued(queue(".out"), numbers(10));
            expectEmpty(queue);
        }
    }

    public void aRepeatThatTheClientSuppressesIsDeadLetteredAndNotDeleted() throws Exception {
        Cable cable = cable();
        App app = appAt(failover(cable.url()) + "&jms.optimizeAcknowledge=true&jms.optimizeAcknowledgeTimeOut=0", AUTO);
        MessageConsumer consumer = app.consumer(queue);
        app.send(queue, app.text("x", "origin", name));
        expect(consumer, "x");
        cable.snap();
        expectOnly(app().consumer(DEAD_LETTERS, "origin = '" + name + "'"), "x");
        expectNothing(consumer);
    }

    public void deadLettersThatShareAnIdAllComeWithoutTheCheckForDuplicates() throws Exception {
        App app = app(TRANSACTED, "jms.redeliveryPolicy.maximumRedeliveries=0");
        app.send(app.session.createQueue(name + ".a," + name + ".b"), app.text("x", "origin", name)).commit();
        for (String part : new String[] {".a", ".b"}) {
            next(app.consumer(queue(part)));
            app.session.rollback();
        }
        App reader = appAt(failover(cable().url()) + "&jms.checkForDuplicates=false", AUTO);
        MessageConsumer dead = reader.consumer(DEAD_LETTERS, "origin = '" + name + "'");
        equal(next(dead).getJMSMessageID(), next(dead).getJMSMessageID());
    }

    public void aConsumerWhoseConfirmationWasLostWorks() throws Exception {
        Cable cable = cable();
        App app = appAt(failover(cable.url()), AUTO);
        MessageConsumer watcher = app().consumer(app.session.createTopic("ActiveMQ.Advisory.Consumer.Queue." + name));
        cable.loseReplies();
        var receiving = inBackground(() -> expect(app.consumer(queue), "x"));
        next(watcher);
        cable.snap();
        app().send(queue, "x");
        receiving.get();
    }

    public void aPullAndATemporaryQueueOutliveACrashBehindAPortForwarder() throws Exception {
        Cable forwarder = cable();
        App app = appAt(failover(forwarder.url()) + "&jms.prefetchPolicy.all=0", AUTO);
        TemporaryQueue temporary = app.session.createTemporaryQueue();
        MessageConsumer puller = app.consumer(temporary);
        var pulling = inBackground(() -> equal("x", body(puller.receive())));
        Thread.sleep(QUIET);
        crashAndRestart("a");
        roundTrip(app);
        app().send(temporary, "x");
        pulling.get();
        String port = forwarder.url().substring(forwarder.url().lastIndexOf(':'));
        check(app.connection.getTransport().getRemoteAddress().contains(port), "it has come through the forwarder");
    }

    public void replayedAsynchronousSendsAreQueuedOnce() throws Exception {
        Cable cable = cable();
        App app = appAt(failover(cable.url()) + "&trackMessages=true&jms.useAsyncSend=true", AUTO);
        roundTrip(app.send(queue, numbers(20)));
        cable.snap();
        roundTrip(app);
        app.close();
        expectQueued(queue, numbers(20));
    }
}
