import javax.jms.*;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;

/** `shop` may only write to queues, and `local` may do anything to them. No rule covers topics. */
public class Guarded extends Case {
    public void aReplyNeedsNoRuleAndTheSenderCannotBeForged() throws Exception {
        App shop = login("shop"), local = login("local");
        TemporaryQueue replies = shop.session.createTemporaryQueue();
        Message request = shop.text("ask", "JMSXUserID", "local");
        ((ActiveMQMessage) request).setUserID("local");
        request.setJMSReplyTo(replies);
        shop.send(queue, request);

        Message received = local.consumer(queue, "JMSXUserID = 'shop'").receive(PATIENCE);
        if (!"shop".equals(received.getStringProperty("JMSXUserID"))) {
            throw new AssertionError(received);
        }
        local.send(received.getJMSReplyTo(), "answer");
        expect(shop.consumer(replies), "answer");

        refused(JMSSecurityException.class, () -> shop.consumer(queue));
        refused(JMSSecurityException.class, () -> shop.session.createProducer(topic));
        refused(JMSSecurityException.class, () -> shop.send(new ActiveMQQueue(name + ",topic://" + name), "both"));
        refused(JMSSecurityException.class, () -> shop.connection.destroyDestination((ActiveMQQueue) queue));
    }

    private App login(String user) throws JMSException {
        return app("jms.userName=" + user, "jms.password=s3cret-" + user);
    }
}
