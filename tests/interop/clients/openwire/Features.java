import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Message;
import org.apache.activemq.ScheduledMessage;
import org.apache.activemq.advisory.*;
import org.apache.activemq.command.*;

/** The broker's features and ActiveMQ's extensions, as a Java application reaches them. */
public class Features extends Case {
    public void aScheduledMessageComesLateAndRepeats() throws Exception {
        App app = appAt(failover(url("a")), AUTO);
        long sent = System.currentTimeMillis();
        app.send(queue, app.text("tick", ScheduledMessage.AMQ_SCHEDULED_DELAY, 500L,
                ScheduledMessage.AMQ_SCHEDULED_PERIOD, 50L, ScheduledMessage.AMQ_SCHEDULED_REPEAT, 2));
        MessageConsumer consumer = app.consumer(queue);
        check(next(consumer).propertyExists(ScheduledMessage.AMQ_SCHEDULED_ID), "it names its job");
        check(System.currentTimeMillis() - sent >= 450, "it waited");
        expectOnly(consumer, "tick", "tick");
        Message bad = app.text("x", ScheduledMessage.AMQ_SCHEDULED_DELAY, Long.MAX_VALUE);
        refused(MessageFormatException.class, () -> app.send(queue, bad));
    }

    public void eachGroupOfAVirtualTopicGetsItsCopy() throws Exception {
        App app = app();
        MessageConsumer one = app.consumer(new ActiveMQQueue("Consumer.one.VirtualTopic." + name));
        MessageConsumer two = app.consumer(new ActiveMQQueue("Consumer.two.VirtualTopic." + name));
        appAt(failover(url("a")), AUTO).send(new ActiveMQTopic("VirtualTopic." + name), "x");
        expectOnly(one, "x");
        expectOnly(two, "x");
    }

    public void destinationOptionsTakeEffect() throws Exception {
        App app = app();
        app.send(new ActiveMQTopic("history." + name), "earlier");
        expectOnly(app.consumer(new ActiveMQTopic("history." + name + "?consumer.retroactive=true")), "earlier");

        MessageConsumer selective = app.consumer(queue("?consumer.selector=n%3D2"));
        app.send(queue, app.text("one", "n", 1), app.text("two", "n", 2));
        expectOnly(selective, "two");

        Topic lossy = new ActiveMQTopic("lossy." + name);
        String options = "?consumer.prefetchSize=1&consumer.maximumPendingMessageLimit=2";
        MessageConsumer slow = app.consumer(new ActiveMQTopic(lossy.getTopicName() + options));
        app.send(lossy, numbers(10));
        expectOnly(slow, "0", "8", "9");
    }

    public void aLazySubscriberGetsMoreThanItsTopicHolds() throws Exception {
        Topic small = new ActiveMQTopic("small." + name);
        MessageConsumer lazy = app(DUPS_OK).consumer(small);
        List<String> bodies = numbers(40).stream().map(number -> number + " ".repeat(100_000)).toList();
        app("jms.sendTimeout=" + PATIENCE).send(small, bodies);
        expectOnly(lazy, bodies);
    }

    public void aConsumerIsToldWhenAGroupComesToIt() throws Exception {
        App app = app();
        app.send(queue, app.text("a", "JMSXGroupID", "g"), app.text("b", "JMSXGroupID", "g"));
        List<Boolean> first = new ArrayList<>();
        for (Message message : expectQueued(queue, "a", "b")) {
            first.add(message.getBooleanProperty("JMSXGroupFirstForConsumer"));
        }
        equal(List.of(true, false), first);
    }

    public void destinationSourceFollowsQueuesToTheirDeletion() throws Exception {
        App app = app().send(queue, "discarded");
        DestinationSource source = app().connection.getDestinationSource();
        app.session.createProducer(topic);
        TemporaryQueue temporary = app.session.createTemporaryQueue();
        eventually("all three are listed", () -> source.getQueues().contains(queue)
                && source.getTopics().contains(topic) && source.getTemporaryQueues().contains(temporary));

        MessageConsumer consumer = app.consumer(queue, "false");
        refused(JMSException.class, () -> app.connection.destroyDestination((ActiveMQQueue) queue));
        consumer.close();
        app.connection.destroyDestination((ActiveMQQueue) queue);
        eventually("the queue is no longer listed", () -> !source.getQueues().contains(queue));
        app.send(queue, "kept");
        expectQueued(queue, "kept");
    }

    public void eventSourcesCountConsumersAndProducers() throws Exception {
        App watcher = app(), app = app();
        var consumer = (org.apache.activemq.ActiveMQMessageConsumer) app.consumer(queue, "n = 1");
        BlockingQueue<List<Object>> events = new LinkedBlockingQueue<>();
        ConsumerEventSource consumers = new ConsumerEventSource(watcher.connection, queue);
        consumers.setConsumerListener(it -> events.add(List.of(it.isStarted(), it.getConsumerCount(), it.getConsumerId())));
        consumers.start();
        ProducerEventSource producers = new ProducerEventSource(watcher.connection, queue);
        producers.setProducerListener(it -> events.add(List.of(it.isStarted(), it.getProducerCount())));
        producers.start();

        equal(List.of(true, 1, consumer.getConsumerId()), events.poll(PATIENCE, TimeUnit.MILLISECONDS));
        consumer.close();
        equal(List.of(false, 0, consumer.getConsumerId()), events.poll(PATIENCE, TimeUnit.MILLISECONDS));
        app.session.createProducer(queue);
        equal(List.of(true, 1), events.poll(PATIENCE, TimeUnit.MILLISECONDS));
        app.close();
        equal(List.of(false, 0), events.poll(PATIENCE, TimeUnit.MILLISECONDS));
    }

    public void aConnectionAdvisoryHoldsTheConnection() throws Exception {
        MessageConsumer watcher = app().consumer(AdvisorySupport.getConnectionAdvisoryTopic(), "clientId = '" + name + "'");
        App app = app("jms.clientID=" + name);
        equal(name, ((ConnectionInfo) ((ActiveMQMessage) next(watcher)).getDataStructure()).getClientId());
        app.close();
        RemoveInfo removal = (RemoveInfo) ((ActiveMQMessage) next(watcher)).getDataStructure();
        equal(app.connection.getConnectionInfo().getConnectionId(), removal.getObjectId());
    }

    public void aReplyToARequesterThatHasGoneThrows() throws Exception {
        App requester = app();
        Message request = requester.text("ping");
        request.setJMSReplyTo(requester.session.createTemporaryQueue());
        requester.send(queue, request).close();
        Destination gone = request.getJMSReplyTo();
        App server = app().nonPersistent();
        next(server.consumer(queue));
        refused(InvalidDestinationException.class, () -> server.send(gone, "late"));
        refused(InvalidDestinationException.class, () -> app("jms.watchTopicAdvisories=false").send(gone, "late"));
    }
}
