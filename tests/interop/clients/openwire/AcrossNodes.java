import javax.jms.*;

/** More of what Java applications do on two linked nodes, `a` and `b`. */
public class AcrossNodes extends Case {
    public void aSendRepeatedToAnotherNodeIsConsumedOnce() throws Exception {
        Cable cable = cable();
        App sender = appAt(failover(cable.url(), url("b")), AUTO), observer = app();
        cable.loseReplies();
        var sending = inBackground(() -> sender.send(queue, "once"));
        eventually("node a has it", () -> !browse(observer.session.createBrowser(queue)).isEmpty());
        cable.close();
        sending.get();
        MessageConsumer consumer = observer.consumer(queue);
        sender.send(queue, "next");
        expectOnly(consumer, "once", "next");
    }

    public void aLaterConnectionLearnsOfAnotherNodesTemporaryQueueAndOfItsEnd() throws Exception {
        App owner = app();
        TemporaryQueue temporary = owner.session.createTemporaryQueue();
        MessageConsumer consumer = owner.consumer(temporary);
        App later = appAt(url("b"), AUTO);
        var spelt = (org.apache.activemq.command.ActiveMQDestination) temporary;
        eventually("it is known on b", () -> !later.connection.isDeleted(spelt));
        later.send(temporary, "x");
        expect(consumer, "x");
        owner.close();
        eventually("its end is known on b", () -> later.connection.isDeleted(spelt));
    }

    public void aPullDrawsFromTheOtherNode() throws Exception {
        app().send(queue, numbers(20));
        expectOnly(appAt(url("b", "jms.prefetchPolicy.all=0"), AUTO).consumer(queue), numbers(20));
    }

    public void aDurableSubscriberFindsItsBacklogOnTheOtherNode() throws Exception {
        App first = app("jms.clientID=" + name);
        first.session.createDurableSubscriber(topic, "feed");
        first.close();
        app().send(topic, "a", "b");
        App moved = appAt(url("b", "jms.clientID=" + name), AUTO);
        expectOnly(moved.session.createDurableSubscriber(topic, "feed"), "a", "b");
    }

    public void aTransactedWorkerDeadLettersWhatCameFromTheOtherNode() throws Exception {
        App near = app(), worker = appAt(url("b", "jms.redeliveryPolicy.maximumRedeliveries=0"), TRANSACTED);
        near.send(queue, near.text("bad", "origin", name));
        next(worker.consumer(queue));
        worker.session.rollback();
        expectOnly(near.consumer(DEAD_LETTERS, "origin = '" + name + "'"), "bad");
    }
}
