import java.util.*;
import java.util.concurrent.*;
import javax.jms.*;
import javax.jms.Queue;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQMessageConsumer;
import org.apache.activemq.ActiveMQMessageProducer;
import org.apache.activemq.AsyncCallback;
import org.apache.activemq.command.ActiveMQQueue;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.connection.JmsTransactionManager;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.transaction.support.TransactionTemplate;

/** What frameworks, pools and application servers do with a connection. */
public class Containers extends Case {
    public void aFailingListenerIsRetriedAndItsExceptionEndsUpInTheDeadLetter() throws Exception {
        App app = app(REDELIVER_AT_ONCE, "jms.redeliveryPolicy.maximumRedeliveries=2");
        List<String> seen = new CopyOnWriteArrayList<>();
        app.consumer(queue).setMessageListener(message -> {
            seen.add("try");
            throw new IllegalArgumentException("no such customer");
        });
        App other = app();
        other.send(queue, other.text("bad", "origin", name));
        Message dead = next(other.consumer(DEAD_LETTERS, "origin = '" + name + "'"));
        check(dead.getStringProperty("dlqDeliveryFailureCause").contains("no such customer"), "the cause is kept");
        equal(3, seen.size());
    }

    public void nonBlockingRedeliveryLetsLaterMessagesPass() throws Exception {
        App app = app(TRANSACTED, "jms.nonBlockingRedelivery=true", "jms.redeliveryPolicy.initialRedeliveryDelay=1000");
        app.send(queue, "a", "b").commit();
        MessageConsumer consumer = app.consumer(queue);
        expect(consumer, "a");
        app.session.rollback();
        Set<String> rest = new HashSet<>();
        while (rest.size() < 2) {
            rest.add(body(next(consumer)));
            app.commit();
        }
        app.close();
        expectEmpty(queue);
    }

    public void aClientThatSortsByPriorityLosesNothingThatItPassedOver() throws Exception {
        App app = app(CLIENT, "jms.messagePrioritySupported=true");
        for (int priority : new int[] {9, 1, 2, 8}) {
            app.producer.send(queue, app.text("" + priority), DeliveryMode.PERSISTENT, priority, 0);
        }
        var consumer = (ActiveMQMessageConsumer) app.consumer(queue);
        eventually("all are prefetched", () -> consumer.getMessageSize() == 4);
        expect(consumer, "9", "8").get(1).acknowledge();
        app.close();
        expectQueued(queue, "1", "2");
    }

    public void aCompletionCallbackHearsOfEachSend() throws Exception {
        App app = app();
        var producer = (ActiveMQMessageProducer) app.session.createProducer(queue);
        Semaphore confirmed = new Semaphore(0);
        for (String number : numbers(100)) {
            producer.send(app.text(number), new AsyncCallback() {
                @Override
                public void onSuccess() {
                    confirmed.release();
                }

                @Override
                public void onException(JMSException failure) {
                    failure.printStackTrace();
                }
            });
        }
        check(confirmed.tryAcquire(100, PATIENCE, TimeUnit.MILLISECONDS), "all are confirmed");
        crashAndRestart("a");
        expectQueued(queue, numbers(100));
    }

    public void anApplicationServerSharesAConnectionConsumerAmongSessions() throws Exception {
        App app = app();
        List<String> handled = new CopyOnWriteArrayList<>();
        ServerSessionPool pool = () -> {
            Session session = app.connection.createSession(true, TRANSACTED);
            session.setMessageListener(message -> {
                try {
                    handled.add(body(message));
                } catch (JMSException failure) {
                    throw new AssertionError(failure);
                }
            });
            return new ServerSession() {
                @Override
                public Session getSession() {
                    return session;
                }

                @Override
                public void start() {
                    inBackground(() -> {
                        session.run();
                        session.commit();
                        session.close();
                        handled.add("-1");
                    });
                }
            };
        };
        app().send(queue, numbers(40));
        app.connection.createConnectionConsumer(queue, null, pool, 5);
        eventually("every session has committed", () -> Collections.frequency(handled, "-1") == 40);
        equal(numbers(40), merged(handled).subList(40, handled.size()));
        app.close();
        expectEmpty(queue);
    }

    public void aPoolMayGiveAConnectionAnotherClientId() throws Exception {
        App app = app("jms.clientID=" + name).send(queue, "a");
        expect(app.consumer(queue), "a");
        app.connection.doCleanup(true);
        app("jms.clientID=" + name);
        app.connection.setClientID(name + "2");
        App again = new App(app.connection, app.connection.createSession(false, AUTO));
        expect(again.send(queue, "b").consumer(queue), "b");
    }

    public void aConsumersCommitPassesAProducerThatWaitsOnTheSameConnection() throws Exception {
        Queue small = new ActiveMQQueue("small." + name);
        for (int mode : new int[] {AUTO, TRANSACTED}) {
            App sender = app(mode);
            Semaphore sent = new Semaphore(0);
            Future<Void> sending = inBackground(() -> {
                for (String number : numbers(12)) {
                    sender.send(small, number + " ".repeat(300_000));
                    if (mode == TRANSACTED) {
                        sender.commit();
                    }
                    sent.release();
                }
            });
            sent.acquire(4);
            Thread.sleep(QUIET);
            equal(0, sent.availablePermits());
            Session session = sender.connection.createSession(true, TRANSACTED);
            MessageConsumer consumer = session.createConsumer(small);
            for (String number : numbers(12)) {
                equal(number, body(next(consumer)).strip());
                session.commit();
            }
            sending.get();
            sender.close();
        }
    }

    public void aSendThatFailedUnseenFailsItsCommit() throws Exception {
        expectFaults();
        App app = app(TRANSACTED).send(queue, "undone").send(queue(".>"), "refused");
        refused(TransactionRolledBackException.class, app::commit);
        app.send(queue, "done").commit();
        expectQueued(queue, "done");
    }

    public void springRunsTransactionsAndRequestsOnACachedConnection() throws Exception {
        CachingConnectionFactory factory = new CachingConnectionFactory(new ActiveMQConnectionFactory(url("a")));
        JmsTemplate template = new JmsTemplate(factory);
        template.setReceiveTimeout(PATIENCE);
        TransactionTemplate transactions = new TransactionTemplate(new JmsTransactionManager(factory));
        for (String body : List.of("undone", "done")) {
            transactions.execute(status -> {
                template.convertAndSend(name, body);
                if (body.equals("undone")) {
                    status.setRollbackOnly();
                }
                return null;
            });
        }
        expectQueued(queue, "done");

        serve(app(), queue(".requests"));
        for (int i = 0; i < 20; i++) {
            equal("PING", body(template.sendAndReceive(name + ".requests", session -> session.createTextMessage("ping"))));
        }
        factory.destroy();
    }
}
