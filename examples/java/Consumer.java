import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Usage: Consumer URL QUEUE COUNT */
public final class Consumer {
    public static void main(String[] arguments) throws JMSException {
        Connection connection = new ActiveMQConnectionFactory(arguments[0]).createConnection();
        try {
            connection.start();
            Session session = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
            MessageConsumer consumer = session.createConsumer(session.createQueue(arguments[1]));
            for (int left = Integer.parseInt(arguments[2]); left > 0; left--) {
                TextMessage message = (TextMessage) consumer.receive();
                System.out.println(message.getText());
                message.acknowledge();
            }
        } finally {
            connection.close();
        }
    }
}
