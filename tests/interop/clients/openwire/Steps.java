import java.util.Arrays;
import java.util.List;
import javax.jms.*;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQXAConnectionFactory;

/** The Java halves of the cases in test_openwire.py and test_settling.py that do something else too. */
public class Steps extends Case {
    /** Makes the client send every kind of command. The samples in tests/samples/openwire are recordings of this. */
    public void converse() throws Exception {
        String url = url("tap", settings.get("options"), "jms.connectionIDPrefix=ID:sample", "jms.clientID=" + name);
        App app = appAt(url, CLIENT);
        MessageConsumer consumer = app.consumer(queue("?consumer.priority=5"), "anInt > 0");
        Message[] messages = Samples.everyKind(app);
        for (Message message : messages) {
            message.clearProperties();
            message.setIntProperty("anInt", 70_000);
        }
        app.send(queue, messages);
        for (int i = 0; i < messages.length; i++) {
            next(consumer).acknowledge();
        }
        consumer.close();
        app.session.createTemporaryQueue().delete();
        app.session.createDurableSubscriber(topic, "feed").close();
        app.session.unsubscribe("feed");
        equal(null, app.consumer(queue("?consumer.prefetchSize=0")).receiveNoWait());
        Session transacted = app.connection.createSession(true, TRANSACTED);
        transacted.createProducer(topic).send(transacted.createTextMessage("undone"));
        transacted.rollback();
        app.close();

        XAConnection connection = new ActiveMQXAConnectionFactory(url).createXAConnection();
        App xa = new App(connection, connection.createXASession());
        Xid xid = branch(xa, "1", () -> xa.send(topic, "prepared"));
        resource(xa).prepare(xid);
        check(prepared(xa).contains(xid), "the branch is listed");
        resource(xa).commit(xid, false);
        xa.close();
    }

    public void receiveBytesTextTextBytes() throws Exception {
        MessageConsumer consumer = appAt(url("b"), AUTO).consumer(queue);
        check(Arrays.equals("one".getBytes(), Samples.bytes(next(consumer))), "the first is bytes");
        expect(consumer, "two", "three");
        check(Arrays.equals(new byte[] {0, 4, 0}, Samples.bytes(next(consumer))), "the last keeps its NULs");
    }

    public void answerOneRequest() throws Exception {
        App server = appAt(url("b"), AUTO);
        Message request = next(server.consumer(queue));
        server.send(request.getJMSReplyTo(), body(request) + " from Java");
    }

    public void abandonAPreparedBranch() throws Exception {
        app().send(queue, "taken");
        App xa = xaApp();
        MessageConsumer input = xa.consumer(queue);
        resource(xa).prepare(branch(xa, "1", () -> {
            expect(input, "taken");
            xa.send(queue, "sent");
        }));
    }

    public void failOverToANodeThatOnlyTheMeshNamed() throws Exception {
        App app = appAt(failover(url("a")), AUTO).send(queue(".before"), "x");
        kill("a");
        app.send(queue, "moved");
        expectOnly(appAt(url("b"), AUTO).consumer(queue), List.of("moved"));
    }
}
